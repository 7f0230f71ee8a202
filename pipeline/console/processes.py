"""Runs child processes: another of our commands, as a cloud job would, or a helper that may crash."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from configs.errors import CommandError, StoppedError
from pipeline.console import bootstrap, events, messages
from pipeline.console.command import STOP_SIGNALS, check_not_stopped, is_verbose, on_stop_signals

LAST_LINES = 8
# A process that the child started may hold its pipe open for longer than the child lives.
DRAIN_SECONDS = 5
LISTEN_SECONDS = 0.1
SPARE = "trainer.spare"
VERTEX_MODEL_VARIABLE = "AIP_MODEL_DIR"


class ChildFailedError(CommandError):
    """Passes on the exit code of a child that has already said what is wrong."""

    def __init__(self, exit_code: int, message: str = "", *, said: str = "") -> None:
        super().__init__(message)
        self.exit_code, self.said = exit_code, said


class _Spare(NamedTuple):
    process: subprocess.Popen[str]
    pipe: IO[str]

    @classmethod
    def start(cls) -> "_Spare":
        reading, writing = os.pipe()
        with open(reading):
            return cls(_start(SPARE, [str(reading)], {events.VARIABLE: ""}, reading), open(writing, "w"))

    def become(self, *request: object) -> subprocess.Popen[str] | None:
        """None if it has died, and then an ordinary child will say why."""
        with contextlib.suppress(BrokenPipeError), self.pipe:
            self.pipe.write(json.dumps(request))
            self.pipe.flush()
            return self.process
        self.discard()
        return None

    def discard(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.pipe.close()


_spares: list[_Spare] = []  # The one that is waiting, if there is one.


def module_command(module: str, python: str | None = None) -> list[str]:
    """In place of `python -m module`, where a pipeline.py or trainer.py in the current folder would shadow ours."""
    return [python or sys.executable, bootstrap.__file__, module]


@contextlib.contextmanager
def with_spare() -> Iterator[None]:
    """Inside it, a process imports TensorFlow beside the work in hand, and `run_module` makes it the next child.

    Each runs one module and ends, so a child is as fresh as any other.
    """
    try:
        if not is_verbose():  # A spare loads TensorFlow quietly.
            _spares.append(_Spare.start())
        yield
    finally:
        if _spares:
            _spares.pop().discard()


def run_module(module: str, arguments: Sequence[str]) -> None:
    check_not_stopped()
    sys.stdout.flush()
    last_lines: collections.deque[str] = collections.deque(maxlen=LAST_LINES)
    with (
        tempfile.NamedTemporaryFile(prefix="shardline-") as own,
        open(path := os.environ.get(events.VARIABLE, own.name)) as told,
    ):
        events.read(told)  # Those of earlier children.
        spare, news = _spares.pop() if _spares else None, list[dict[str, Any]]()
        variables = {events.VARIABLE: path}
        child = (spare and spare.become(module, arguments, variables)) or _start(module, arguments, variables)

        def listen() -> None:
            news.extend(fresh := events.read(told))
            if spare and not _spares and any(events.NEARLY_DONE in event for event in fresh):
                _spares.append(_Spare.start())

        with on_stop_signals(lambda number, _: child.send_signal(number)):
            relay = threading.Thread(target=_relay, args=(child.stderr, last_lines), daemon=True)
            relay.start()
            while child.poll() is None:  # Here, since a child dies with the thread that started it.
                listen()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(LISTEN_SECONDS)
            code = child.returncode
            relay.join(DRAIN_SECONDS)
        failures = [event["failure"] for event in news + events.read(told) if "failure" in event]
    if -code in STOP_SIGNALS:  # It arrived before the child had a handler, so before any work.
        raise StoppedError("Run the same command again to resume.")
    if code < 0:
        raise ChildFailedError(128 - code, _describe_crash(module, -code, list(last_lines)))
    if code:
        raise ChildFailedError(code, said=failures[-1] if failures else "\n".join(last_lines))


def failure_of(python_arguments: Sequence[object], *, python: str | None = None, **options: Any) -> str | None:
    """Runs Python, silently unless --verbose is given. If it fails, says how: with its last line, where it has one."""
    words = [python or sys.executable, *map(str, python_arguments)]
    if words[1] == "-m":
        words[:3] = module_command(words[2], python)
    finished = subprocess.run(words, capture_output=not is_verbose(), errors="replace", check=False, **options)
    code = finished.returncode
    if not code:
        return None
    last_line = (finished.stderr or "").strip().rpartition("\n")[2]
    ending = f"exit code {code}" if code > 0 else _signal_name(-code)
    return ending + (f" ({last_line})" if last_line else "")


def _start(module: str, arguments: Sequence[str], variables: dict[str, str], *pipes: int) -> subprocess.Popen[str]:
    # What goes to Vertex is this process's to decide, after the gate.
    environment = {name: value for name, value in os.environ.items() if name != VERTEX_MODEL_VARIABLE}
    environment |= {bootstrap.PARENT_VARIABLE: str(os.getpid()), **variables}
    words = [*module_command(module), *arguments]
    return subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, errors="backslashreplace", pass_fds=pipes)


def _relay(lines: Iterable[str], last_lines: collections.deque[str]) -> None:
    for line in map(messages.harmless, lines):
        print(line, end="", file=sys.stderr, flush=True)
        if line.strip():
            last_lines.append(line.rstrip()[:500])


def _describe_crash(module: str, number: int, last_lines: list[str]) -> str:
    hint = "Run the same command again to resume; --verbose shows the libraries' logs."
    if number == signal.SIGKILL:
        hint = "If memory ran out, lower train.batch_size; otherwise run the same command again to resume."
    output = "".join(f"\n  {line}" for line in last_lines)
    return f"{module} was killed by {_signal_name(number)}. {hint}" + (f" Its last output:{output}" if output else "")


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
