"""shardline.run: the command in a child process, which leaves the caller's own as it was, on any thread."""

import collections
import dataclasses
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from shardline.packages import own_packages

PathLike = str | os.PathLike[str]

_TEXT_KEYS = ("name", "data.source", "model.name")  # --set takes these as they are, and the others as YAML.


class DataFrame(Protocol):
    def to_dict(self, orient: Any) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Result:
    metrics: dict[str, float | None]  # None where one is not a finite number.
    split: str  # What they were measured on.
    step: int
    pushed: bool  # Whether this call added a version.
    served: str | None  # The folder of the version in service now.
    root: str
    data_dir: str
    model_dir: str
    export_dir: str
    report: str


@dataclasses.dataclass(frozen=True)
class Progress:
    """A line that the command printed. The steps are those of the latest line that had any."""

    text: str
    step: int | None = None
    last_step: int | None = None


def run(
    config: PathLike | None = None,
    source: PathLike | DataFrame | None = None,
    root: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    warm_start: PathLike | None = None,
    split: str | None = None,
    engine: str | None = None,
    use_tpu: bool = False,
    tpu: str | None = None,
    verbose: bool = False,
    progress: bool | Callable[[Progress], object] = True,
) -> Result:
    """Does what `shardline run` does. `settings` are config keys, as in {"train.steps": 200}.

    `source` may be a DataFrame with the columns of an index. Its paths start at the current folder.

    `progress` is True to print, False for silence, or a function to call with each line. A failure raises a
    CommandError; a RefusedError has the Result as its `result`.
    """
    with own_packages():
        from configs import errors

    if source is not None and not isinstance(source, str | os.PathLike):
        source = _saved(source)
    named = {"config": config, "source": source, "root": root, "warm_start": warm_start}
    named |= {"split": split, "engine": engine, "tpu": tpu}
    flags = [f"--{name}={os.fspath(value)}" for name, value in named.items() if value is not None]
    flags += [f"--{name}" for name, is_on in (("use_tpu", use_tpu), ("verbose", verbose)) if is_on]
    try:
        flags += [f"--set={key}={_as_text(key, value)}" for key, value in (settings or {}).items()]
    except (TypeError, AttributeError) as error:
        raise errors.InputError(f"settings must map config keys to numbers, text or lists: {error}.") from None
    report = progress if callable(progress) else _print if progress else lambda _: None
    with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
        result_file = os.path.join(scratch, "result.json")
        code, failure = follow([*flags, f"--result_file={result_file}"], report)
        result = _read_result(result_file)
    if code == 0 and result:
        return result
    kinds = (errors.InputError, errors.DivergedError, errors.RefusedError, errors.StoppedError)
    if code == 0:
        failure = "This is a worker of several, and only the chief has a result. Use `shardline run` on the others."
    error_class = next((kind for kind in kinds if kind.exit_code == code), errors.CommandError)
    raised = error_class(failure or f"`shardline run` ended with code {code}.")
    if isinstance(raised, errors.RefusedError):
        raised.result = result
    raise raised


def _saved(frame: Any) -> str:
    """As an index in the cache, where the commands in the report still find it."""
    with own_packages():
        from configs.errors import InputError
        from pipeline.files import cache, storage
        from pipeline.sources import index

    if not all(hasattr(frame, name) for name in ("isna", "convert_dtypes")):
        raise InputError(f"The source is a {type(frame).__name__}. Pass a path, or a pandas DataFrame.")
    frame = frame.reset_index(drop=frame.index.name is None).convert_dtypes()  # Or one gap would turn 1 into 1.0.
    titles = list(map(str, frame.columns))

    def cell(title: str, value: Any) -> str:
        if hasattr(value, "__len__") and not isinstance(value, str):
            return json.dumps(value if isinstance(value, dict) else list(map(str, value)), ensure_ascii=False)
        is_path = title.lower() in index.PATHS and os.path.splitext(str(value))[1][1:2].isalpha()
        return os.path.abspath(os.path.expanduser(value)) if is_path and ":" not in str(value)[:8] else str(value)

    rows = zip(frame.itertuples(index=False), frame.isna().to_numpy(), strict=True)
    cells = (["" if gap else cell(*own) for *own, gap in zip(titles, *row, strict=True)] for row in rows)
    content = index.to_csv(titles, cells)
    path = str(cache.cache_folder() / "indexes" / hashlib.sha256(content).hexdigest()[:32] / index.NAME)
    storage.write_bytes(path, content)
    return path


def _as_text(key: str, value: Any) -> str:
    if key in _TEXT_KEYS:
        return os.fspath(value)
    # What JSON lacks is a path, or one of NumPy's numbers or arrays.
    return json.dumps(value, ensure_ascii=False, default=lambda v: v.tolist() if hasattr(v, "tolist") else os.fspath(v))


def follow(flags: list[str], report: Callable[[Progress], object], folder: str | None = None) -> tuple[int, str]:
    """Starts `shardline run` in `folder`. Returns the exit code, and a failure's message or else the last lines."""
    with own_packages():
        from pipeline.console import bootstrap, events

    environment = os.environ | {"PYTHONIOENCODING": "utf-8", bootstrap.PARENT_VARIABLE: str(os.getpid())}
    environment[bootstrap.PATH_VARIABLE] = os.pathsep.join(map(os.path.abspath, sys.path))
    progress, failure, told, last_lines = Progress(""), "", dict[str, Any](), collections.deque[str](maxlen=40)
    with (
        tempfile.NamedTemporaryFile("w+", prefix="shardline-") as news,
        subprocess.Popen(
            [sys.executable, bootstrap.__file__, "shardline", "run", *flags],
            env=environment | {events.VARIABLE: news.name},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # An interruption reaches it once, from here.
        ) as child,
    ):
        assert child.stdout is not None
        try:
            for line in (line.rstrip("\n") for line in child.stdout):
                told |= {event["text"].partition("\n")[0]: event for event in events.read(news)}
                event = told.pop(line, {})
                last_lines.append(line)
                progress = Progress(line, event.get("step", progress.step), event.get("last_step", progress.last_step))
                failure = event.get("failure", failure)
                if "failure" not in event:
                    report(progress)
        except BaseException:  # Ctrl-C, a notebook's stop button, or the caller's own function.
            child.send_signal(signal.SIGTERM)
            child.stdout.read()  # Until it has saved a checkpoint.
            raise
    return child.returncode, failure or "\n".join(last_lines)


def _print(progress: Progress) -> None:
    print(progress.text, flush=True)


def _read_result(path: str) -> Result | None:
    if not os.path.exists(path):
        return None
    with open(path, encoding="utf-8") as file:
        document = json.load(file)
    return Result(**{field.name: document[field.name] for field in dataclasses.fields(Result)})
