"""outcome.json: how a `shardline run` ended. A root holds that of its last command, and each run its own last."""

import dataclasses
import datetime
from typing import Any, Literal

from pydantic import Field

from pipeline.artifacts import places, saved_run
from pipeline.files import storage
from pipeline.files.documents import Document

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


@dataclasses.dataclass(frozen=True)
class Check:
    """One finding of the gate. Only one that has not passed keeps a model out."""

    passed: bool
    text: str  # With no full stop at its end.
    rule: str = ""  # Such as export, threshold, slice, baseline, classes, operating_point or comparison.
    is_warning: bool = False  # It passed, but the user must hear of it.


@dataclasses.dataclass(frozen=True)
class Drift:
    """One way in which the dataset was compared with the served model's."""

    aspect: str  # classes, class_shares, sizes, channels, features, labels, accuracy, or data for the whole.
    has_drifted: bool
    text: str


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    seconds: float | None
    is_reused: bool


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Outcome(Document):
    """What was so when the command ended. What is served now, only root/serving can say."""

    FILE = "outcome.json"

    status: Status
    verdict: str  # What the command said last: the gate's decision, or the error.
    date: str = Field(default_factory=now)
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
    later_failure: dict[str, str] | None = None  # A later `command` that never got to a run: its `date` and `verdict`.

    def data_dir(self, root: str) -> str | None:
        return self.data and storage.join(root, places.DATA, self.data)

    def model_dir(self, root: str) -> str | None:
        return self.run and storage.join(root, places.MODEL, self.run)

    def export_dir(self, root: str) -> str | None:
        return self.run and self.export and storage.join(root, places.MODEL, self.run, "export", self.export)


def write(root: str, outcome: Outcome) -> None:
    model_dir = outcome.model_dir(root)
    if model_dir and storage.is_file(storage.join(model_dir, saved_run.FILE_NAME)):
        outcome.save(model_dir)
    outcome.save(root)
