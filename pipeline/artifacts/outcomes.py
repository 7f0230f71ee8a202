"""outcome.json: how a `shardline run` ended. A root holds that of its last command, and each run its own last."""

import dataclasses
import datetime
from typing import Any, Literal, NamedTuple

from configs.errors import InputError
from pipeline.artifacts import places, saved_run
from pipeline.files import storage

FORMAT_VERSION = 1
FILE_NAME = "outcome.json"
_CURE = "Delete it; no work is lost."

Status = Literal[
    "running",  # Or killed with no chance to say so.
    "pushed",
    "unchanged",  # It passed the gate, and was being served already.
    "withdrawn",  # It passed the gate, but a rollback keeps it out.
    "refused",
    "diverged",
    "interrupted",
    "failed",
]


class Check(NamedTuple):
    """One finding of the gate. Only one that has not passed keeps a model out."""

    passed: bool
    text: str  # With no full stop at its end.
    rule: str = ""  # export, threshold, slice, baseline, classes, comparison, shared_classes, noise or seen.
    is_warning: bool = False  # It passed, but the user must hear of it.


class Drift(NamedTuple):
    """One way in which the dataset was compared with the served model's."""

    aspect: str  # classes, class_shares, sizes, channels, features, labels, accuracy, or data for the whole.
    has_drifted: bool
    text: str


class Stage(NamedTuple):
    name: str
    seconds: float | None
    is_reused: bool


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome:
    """What was so when the command ended. What is served now, only root/serving can say."""

    status: Status
    verdict: str  # What the command said last: the gate's decision, or the error.
    date: str = dataclasses.field(default_factory=now)
    command: str  # As it was typed.
    directory: str = ""  # Where it was typed.
    config: dict[str, Any]  # As it was resolved.
    flags: tuple[str, ...] = ()  # Those that are no config keys, such as --split, --warm_start and --engine.
    # Names, not paths, since a root may move. None where the command did not get that far.
    data: str | None = None
    run: str | None = None
    export: str | None = None
    export_digest: str | None = None
    version: int | None = None  # The newest that holds this export.
    ranking_metric: str | None = None
    higher_is_better: bool | None = None
    checks: tuple[Check, ...] = ()
    comparison: dict[str, Any] | None = None  # With the served model, as trainer.running.inspection found it.
    drift_from: int | None = None  # The version whose data `drift` speaks of.
    drift: tuple[Drift, ...] = ()
    stages: tuple[Stage, ...] = ()

    def data_dir(self, root: str) -> str | None:
        return self.data and storage.join(root, places.DATA, self.data)

    def model_dir(self, root: str) -> str | None:
        return self.run and storage.join(root, places.MODEL, self.run)

    def export_dir(self, root: str) -> str | None:
        return self.run and self.export and storage.join(root, places.MODEL, self.run, "export", self.export)


_ROWS: dict[str, Any] = {"checks": Check, "drift": Drift, "stages": Stage}


def write(root: str, outcome: Outcome) -> None:
    document = {"format_version": FORMAT_VERSION, **vars(outcome)}
    document |= {name: [row._asdict() for row in getattr(outcome, name)] for name in _ROWS}
    model_dir = outcome.model_dir(root)
    if model_dir and storage.is_file(storage.join(model_dir, saved_run.FILE_NAME)):
        storage.write_json(storage.join(model_dir, FILE_NAME), document)
    storage.write_json(storage.join(root, FILE_NAME), document)


def read(folder: str) -> Outcome | None:
    """Of a root or of a run. None for those of the first release, and for a run that `shardline train` made."""
    path = storage.join(folder, FILE_NAME)
    document = storage.read_json(path, newest_version=FORMAT_VERSION, cure=_CURE)
    if document is None:
        return None
    try:
        values = {field.name: document[field.name] for field in dataclasses.fields(Outcome)}
        values |= {name: tuple(kind(**row) for row in values[name]) for name, kind in _ROWS.items()}
        values["flags"] = tuple(values["flags"])
        return Outcome(**values)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is incomplete ({error}). {_CURE}") from None
