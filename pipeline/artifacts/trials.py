"""model_dir/trial.json: how far a search's trial has come, and how it ended."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

from pipeline.artifacts import evaluations
from pipeline.files import storage

FORMAT_VERSION = 1
FILE_NAME = "trial.json"
FOLDER_NAME = re.compile(r"trial-\d+-[0-9a-f]{8}")
LOOKS = (25, 50)  # The percentages of its steps at which a trial is scored, to see whether it is hopeless.

Status = Literal["unfinished", "finished", "stopped early", "diverged", "failed"]
Bars = dict[int, float]  # By look: the rank above which a trial is hopeless.


class Result(BaseModel):
    """All on val. A rank is the metric, with the sign that makes lower better."""

    model_config = ConfigDict(frozen=True)

    status: Status = "unfinished"
    reason: str = ""  # Why it diverged or failed.
    step: int = 0  # Of the weights that were scored last.
    looks: dict[int, float | None] = {}  # The rank at each look.
    metric: str = ""
    higher_is_better: bool = False
    rank: float | None = None
    tie_break: float | None = None
    interval: evaluations.Interval | None = None

    @property
    def value(self) -> float | None:
        return -self.rank if self.rank is not None and self.higher_is_better else self.rank


def folder_name(number: int, digest: str) -> str:
    return f"trial-{number}-{digest[:8]}"


def is_trial(model_dir: str) -> bool:
    return bool(FOLDER_NAME.fullmatch(model_dir.rpartition("/")[2]))


def read(model_dir: str) -> Result:
    path = storage.join(model_dir, FILE_NAME)
    document = storage.read_json(path, newest_version=FORMAT_VERSION, cure=evaluations.CURE)
    with evaluations.validating(path):
        return Result.model_validate(document or {})


def write(model_dir: str, result: Result) -> None:
    document = {"format_version": FORMAT_VERSION, **result.model_dump(mode="json")}
    storage.write_json(storage.join(model_dir, FILE_NAME), document)
