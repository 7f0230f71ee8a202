"""model_dir/trial.json: how far a search's trial has come, and how it ended."""

import re
from typing import Literal

from pipeline.artifacts import evaluations
from pipeline.files.documents import Document

FOLDER_NAME = re.compile(r"trial-\d+-[0-9a-f]{8}")
RUNGS = (25, 50)  # The percentages of its steps at which a trial is scored, to see whether to prune it.

Status = Literal["unfinished", "finished", "stopped early", "diverged", "failed"]
Thresholds = dict[int, float]  # By rung: the rank above which a trial is pruned.


class Result(Document):
    """All on val. A rank is the metric, with the sign that makes lower better."""

    FILE, HINT = "trial.json", evaluations.HINT

    status: Status = "unfinished"
    reason: str = ""  # Why it diverged or failed.
    step: int = 0  # Of the weights that were scored last.
    looks: dict[int, float | None] = {}  # The rank at each rung.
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
    return Result.load(model_dir) or Result()
