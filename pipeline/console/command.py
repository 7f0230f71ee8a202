"""What every command shares: absl flags, logging, and turning failures into exit codes."""

import contextlib
import io
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NoReturn

from absl import flags

from configs.errors import CommandError, InputError, StoppedError, flag_names, suggest
from configs.loader import DEFAULT_PRESET, preset_names
from pipeline.console import events, messages

log = logging.getLogger("shardline")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_arrived: list[int] = []  # The stop signals that the running command has had.


def base_flags() -> flags.FlagValues:
    """Each command owns its flags, so that --help shows no library's and commands can import each other."""
    values = flags.FlagValues()
    flags.DEFINE_bool("verbose", False, "Show the libraries' own logs.", values)
    return values


def common_flags() -> flags.FlagValues:
    """For a command that takes a config."""
    values = base_flags()
    flags.DEFINE_string(
        "config",
        None,
        f"A YAML file or a preset ({', '.join(preset_names())}). Default: by the source, or {DEFAULT_PRESET}.",
        values,
    )
    flags.DEFINE_multi_string("set", [], "Overrides a config key, as dotted.key=value", values)
    return values


def define_source_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "source", None, "A folder, an archive, an index.csv, a URL or gs://... Default: the preset's own.", values
    )


def overrides_from(values: flags.FlagValues) -> list[str]:
    """--set, followed by the flags that stand for a config key."""
    keys = {"source": "data.source", "train_steps": "train.steps", "batch_size": "train.batch_size", "seed": "seed"}
    keys["formats"] = "export.formats"
    given = {key: values[flag].value for flag, key in keys.items() if flag in values}
    return [*values.set, *(f"{key}={value}" for key, value in given.items() if value is not None)]


def run_command(
    action: Callable[[flags.FlagValues, list[str]], None],
    values: flags.FlagValues,
    arguments: Sequence[str] | None,
    *,
    usage: str | None,
    keep_unknown: bool = False,
) -> int:
    """Parses the flags, calls `action(flags, unknown arguments)` and returns the exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if {"-h", "--help", "--helpfull"} & set(arguments):
        print(usage, _help_text(values), sep="\n")
        return 0
    outer_names = dict(flag_names)
    try:
        unknown = parse_flags(values, arguments, keep_unknown)
        if "root" in values or getattr(values, "resolved_config", None):  # The user typed --root, maybe to a parent.
            flag_names.update(model_dir="root", data_dir="root")
        if "input" in values and "source" not in values:
            flag_names.update(source="input")
        _set_up_logging(values.verbose)
        with on_stop_signals(_interrupt):
            action(values, unknown)
    except (Exception, KeyboardInterrupt) as error:
        failure = failure_from(error)
        if failure is None:
            raise
        if text := messages.harmless(str(failure)):
            label = "Stopped" if isinstance(failure, StoppedError) else "Error"
            events.emit(text=f"{label}: {text}", failure=text)
            print(f"{label}: {text}", file=sys.stderr)
        return failure.exit_code
    finally:
        _arrived.clear()
        flag_names.clear()
        flag_names.update(outer_names)
    return 0


def failure_from(error: BaseException) -> CommandError | None:
    """What to tell the user. After a stop signal it is that, whatever a library has turned the interruption into."""
    is_stopped = _arrived or not isinstance(error, Exception)
    if is_stopped and getattr(error, "exit_code", None) != StoppedError.exit_code:
        name = signal.Signals(_arrived[0] if _arrived else signal.SIGINT).name
        return StoppedError(f"{name} arrived. Run the same command again to resume.")
    return messages.as_command_error(error)


def check_not_stopped() -> None:
    """Call it before a long or lasting step. Python drops an exception in a finaliser, and some libraries drop any."""
    if _arrived:
        raise KeyboardInterrupt


def exit_at_once(code: int) -> NoReturn:
    """For a child whose result is written. While the interpreter shuts down, TensorFlow's threads can abort it."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def parse_flags(values: flags.FlagValues, arguments: list[str], keep_unknown: bool = False) -> list[str]:
    try:
        unknown = values(["shardline", *arguments], known_only=keep_unknown)[1:]
    except flags.UnrecognizedFlagError as error:
        choices = [f"--{name}" for name in values]
        raise InputError(f"There is no flag --{error.flagname}. {suggest(f'--{error.flagname}', choices)}") from None
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from None
    if unknown and not keep_unknown:
        raise InputError(f"Unexpected argument {unknown[0]!r}. Flags look like --verbose=true; see --help.")
    for name in values:
        if values[name].value == "":
            raise InputError(f"--{name} is empty, perhaps from an unset shell variable. Give it a value or omit it.")
    return unknown


@contextlib.contextmanager
def on_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # Python gives signals to no other.

    def handle(number: int, frame: FrameType | None) -> None:
        _arrived.append(number)
        handler(number, frame)

    previous = {number: signal.signal(number, handle) for number in STOP_SIGNALS if is_main}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler or signal.SIG_DFL)


@contextlib.contextmanager
def hidden_stderr() -> Iterator[None]:
    """Holds back what native code prints while it loads, and shows it only if loading fails or crashes."""
    if is_verbose():
        yield
        return
    sys.stderr.flush()
    with tempfile.NamedTemporaryFile() as held, open(held.name, "rb") as reader:
        # A process that crashes can show nothing itself. This one shows the file unless it is told that all is well.
        witness = subprocess.Popen(
            ["/bin/sh", "-c", "read -r _ || command -p cat <&1 >&2"],
            stdin=subprocess.PIPE,
            stdout=reader,
            start_new_session=True,  # Ctrl-C must not end it.
        )
        original, verdict = os.dup(2), b"well\n"
        os.dup2(held.fileno(), 2)
        held.close()  # Which removes its name, so that a crash leaves no file.
        try:
            yield
        except Exception as error:
            if isinstance(error, ImportError | RuntimeError) or isinstance(error.__context__, ImportError):
                verdict = b""
            raise
        finally:
            with contextlib.suppress(OSError):
                sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            witness.communicate(verdict)


def is_verbose() -> bool:
    return log.isEnabledFor(logging.DEBUG)


def printable(text: str) -> str:
    """A user's file or class name, with control characters escaped so that a terminal shows them as text."""
    return text if text.isprintable() else json.dumps(text)[1:-1]


def log_table(rows: Sequence[Sequence[str]]) -> None:
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        log.info("%s", "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _help_text(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default}." if flag.default else ""
        lines += [f"  --{name}", flags.text_wrap(" ".join(flag.help.split()) + default, 100, " " * 6)]
    return "\n".join(lines)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno == logging.WARNING else "") + messages.harmless(record.getMessage())


def _set_up_logging(verbose: bool) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A user's names must not fail in a terminal that lacks their letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Formatter())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    if verbose:
        logging.basicConfig(level=logging.INFO)
    else:
        # With a handler in place, libraries neither add their own nor fall back to stderr.
        logging.basicConfig(handlers=[logging.NullHandler()])
        warnings.simplefilter("ignore")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt  # Unlike StoppedError, it passes through `except Exception`.
