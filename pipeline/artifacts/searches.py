"""root/tuning: the latest search's trials, as a summary and as a table, and the config of the best."""

import csv
import io
import math
from typing import Any

from pydantic import BaseModel, ConfigDict

from configs.loader import as_yaml
from configs.schema import Config
from pipeline.artifacts import metric_text
from pipeline.artifacts.trials import Result
from pipeline.files import storage
from pipeline.files.documents import Document
from pipeline.formats import cells

FOLDER, SUMMARY, TABLE, BEST = "tuning", "search.json", "trials.csv", "best.yaml"


class Trial(BaseModel):
    model_config = ConfigDict(frozen=True)

    number: int  # 0 has the defaults.
    run: str  # A folder's name in root/model.
    settings: dict[str, str]  # As --set takes them.
    result: Result

    @property
    def name(self) -> str:
        return f"{self.number} (defaults)" if self.number == 0 else str(self.number)


class Search(Document):
    FILE, HINT = f"{FOLDER}/{SUMMARY}", "Delete it; the same search writes it again."

    name: str  # Of its own folder in root/tuning.
    date: str
    config: dict[str, Any]  # The defaults.
    flags: tuple[str, ...] = ()  # Those that are no config keys, such as --warm_start.
    space: dict[str, str]  # By key, as --search takes it.
    data: str  # A folder's name in root/data.
    examples: int  # In val.
    wanted: int  # How many trials.
    trials: list[Trial]

    @property
    def best(self) -> Trial | None:
        """Of equals, the first, so that the defaults win a tie."""

        def order(trial: Trial) -> list[float]:
            return [math.inf if part is None else part for part in (trial.result.rank, trial.result.tie_break)]

        return min(self.with_status("finished"), key=order, default=None)

    @property
    def ended(self) -> int:
        return len(self.trials) - len(self.with_status("unfinished"))

    @property
    def metric(self) -> str:
        return next((trial.result.metric for trial in self.trials if trial.result.metric), "")

    def with_status(self, status: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.result.status == status]

    def show(self, trial: Trial) -> str:
        """Such as `0.96 (0.80 to 0.99)`."""
        value, interval = trial.result.value, trial.result.interval
        return "" if value is None else metric_text.show_with_interval(value, interval, self.examples)

    def verdict(self) -> list[str]:
        progress = [f"{self.ended} of {self.wanted} trials have ended."] if self.ended < self.wanted else []
        if (best := self.best) is None:
            return [*progress, "No trial has finished."]
        found = f"Trial {best.name} is the best, with {self.metric} {self.show(best)} on val."
        warning = ["Val chose it, so its score there reads a little high."] if best.number else []
        return [*progress, found, self._beside_defaults(), *warning]

    def _beside_defaults(self) -> str:
        """A sentence on whether the best trial's lead is more than noise."""
        best, defaults = self.best, next((trial for trial in self.trials if trial.number == 0), None)
        if best is None or defaults is None or defaults.result.status == "unfinished":
            return "The defaults have no score yet."
        if defaults.result.status != "finished":
            return f"The defaults {defaults.result.status}."
        if best is defaults:
            return "No trial beat the defaults."
        scored, interval = f"The defaults score {self.show(defaults)}", defaults.result.interval
        if interval is None:
            return f"{scored}. The metric has no interval, so the lead may be chance."
        is_clear = not interval[0] <= (best.result.value or 0) <= interval[1]
        return f"{scored}." if is_clear else f"{scored}, so the lead may be chance."


def path(root: str, *names: str) -> str:
    return storage.join(root, FOLDER, *names)


def write(root: str, search: Search, best: Config | None) -> None:
    """A search's own folder keeps a copy of its best config, since the next search replaces the one on top."""
    if best is None:
        storage.remove(path(root, BEST))
    else:
        for place in (path(root, search.name, BEST), path(root, BEST)):
            storage.write_bytes(place, f"# The best trial on val, of {search.ended}.\n{as_yaml(best)}".encode())
    storage.write_bytes(path(root, TABLE), _as_csv(search).encode())
    search.save(root)


def _as_csv(search: Search) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    headings = ["trial", "status", "step", search.metric or "score", "low", "high", *search.space, "run", "reason"]
    writer.writerow(map(cells.as_text, headings))
    for trial in search.trials:
        result, words = trial.result, [*(trial.settings[key] for key in search.space), trial.run, trial.result.reason]
        scores = [result.value, *(result.interval or (None, None))]
        writer.writerow([trial.number, result.status, result.step, *scores, *map(cells.as_text, words)])
    return text.getvalue()
