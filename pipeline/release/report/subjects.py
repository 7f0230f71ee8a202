"""What a report is about: a root's last run and its versions, as far as the stored files tell."""

import functools
import posixpath
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from configs.errors import InputError
from configs.loader import build_config
from pipeline import tasks
from pipeline.artifacts import evaluations, exports, outcomes, places, searches
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.history import History
from pipeline.artifacts.outcomes import Outcome, Stage
from pipeline.artifacts.saved_run import SavedRun
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.release.registry import Registry
from pipeline.release.stage_cache import StageCache
from pipeline.sources import corrections

Found = TypeVar("Found")


class Folders(NamedTuple):
    data: str | None = None
    run: str | None = None
    export: str | None = None


class Subject:
    """`outcome` is None for a root of the first release, which kept no record of how a run ended."""

    def __init__(self, root: str, outcome: Outcome | None, folders: Folders) -> None:
        self.root, self.outcome, self.folders = root, outcome, folders
        self.problems: list[str] = []
        self.versions = self.read(Registry(root).versions)  # None if they cannot be read.
        self.search = self.read(searches.Search.load, root)
        self.dataset = self.read(Dataset.find, folders.data)
        self.saved = self.read(SavedRun.find, folders.run)
        saved_config = self.saved.config if self.saved else None
        self.config = self.read(build_config, outcome.config) if outcome else saved_config
        self.history = self.read(History.until, folders.run)
        self.stage_cache = self.read(StageCache, folders.run)
        self.export = self.read(exports.describe, folders.export) or {}
        self.inspection: dict[str, Any] = (self.stage_cache and self.stage_cache.last_result("gate")) or {}
        # A run that was resumed and then broke off still holds the scores of its earlier self.
        found = self.read(evaluations.read, folders.run) if self.export else None
        self.evaluation = found if found and found.step == self.export["step"] else None
        self.closing_test = self.read(evaluations.read_final_test, folders.run, self.evaluation)

    def read(self, reader: Callable[..., Found], *arguments: Any) -> Found | None:
        """None if an argument is. A corrupt file is named on the page, since failing would leave the old page."""
        try:
            return None if any(argument is None for argument in arguments) else reader(*arguments)
        except InputError as error:
            self.problems.append(str(error))
            return None

    @functools.cached_property
    def suspects(self) -> evaluations.Gallery | None:
        """Without those that were reviewed since."""
        found = self.read(evaluations.read_suspects, self.folders.run) if self.evaluation else None
        if not (found and self.folders.run and (reviewed := corrections.reviewed(self.root))):
            return found
        rows = evaluations.read_table(storage.join(self.folders.run, evaluations.SUSPECTS))
        total = found.total - sum(row.get("file") in reviewed for row in rows)
        return evaluations.Gallery(total=total, exhibits=[own for own in found.exhibits if own.file not in reviewed])

    @property
    def scored(self) -> list[Evaluation]:
        """What the gate judged, and the final test."""
        return [own for own in (self.evaluation, self.closing_test) if own]

    @property
    def is_only_searched(self) -> bool:
        """Whether the root has a search, and no run of `shardline run` yet."""
        return bool(self.search and not self.outcome and not self.versions and not self.export)

    @property
    def name(self) -> str:
        return self.config.name if self.config else posixpath.basename(self.root)

    @property
    def date(self) -> str:
        return self.outcome.date if self.outcome else self.read(places.run_date, self.folders.run) or ""

    @property
    def metric(self) -> str:
        """The one that ranks models."""
        named = (self.evaluation and self.evaluation.ranking_metric) or (self.outcome and self.outcome.ranking_metric)
        scored = self.evaluation.metrics if self.evaluation else {}
        return str(named or self.inspection.get("ranking_metric") or next(iter(scored), ""))

    @property
    def deciding_metric(self) -> str:
        return (self.evaluation and self.evaluation.deciding_metric) or self.metric

    def sign(self, metric: str) -> int:
        """1 if higher is better, -1 if lower is, and 0 if nothing says."""
        known = dict(self.evaluation.higher_is_better) if self.evaluation else {}
        if self.inspection:
            known.setdefault(self.inspection["ranking_metric"], self.inspection["higher_is_better"])
        if meaning := tasks.meaning(metric):
            known.setdefault(metric, meaning.higher_is_better)
        return 0 if metric not in known else 1 if known[metric] else -1

    @property
    def holders(self) -> list[int]:
        """The versions that are copies of this run's export."""
        digest = self.export.get("digest")
        return [own.number for own in self.versions or () if digest and own.lineage.get("export_digest") == digest]

    @property
    def is_served(self) -> bool:
        return bool(self.versions and self.versions[-1].number in self.holders)

    @property
    def stages(self) -> list[Stage]:
        if self.outcome or not self.stage_cache:
            return list(self.outcome.stages if self.outcome else ())
        seconds = {name: self.stage_cache.seconds(name) for name in ("train", "evaluate", "export", "gate")}
        return [Stage(name, value, False) for name, value in seconds.items() if value is not None]


def latest(root: str) -> Subject:
    try:
        outcome = outcomes.Outcome.load(root)
        if outcome is None:
            return Subject(root, None, _latest_folders(root))
    except InputError as error:
        subject = Subject(root, None, Folders())
        subject.problems.append(str(error))
        return subject
    return Subject(root, outcome, Folders(outcome.data_dir(root), outcome.model_dir(root), outcome.export_dir(root)))


def of_version(lineage: dict[str, Any]) -> Evaluation | None:
    """A version's scores when it was pushed. None for a model that someone copied in by hand."""
    return Evaluation.model_validate(lineage) if "metrics" in lineage else None


def _latest_folders(root: str) -> Folders:
    run = places.latest_run(root)
    saved = SavedRun.find(run) if run else None
    if not (run and saved):
        return Folders()
    return Folders(saved.data_dir, run, exports.latest(storage.join(run, "export")))
