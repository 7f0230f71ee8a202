"""One root under review. It follows the files: corrections.csv at each request, and new runs in the background."""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from configs.errors import InputError
from configs.loader import build_config, load_config
from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts import config_files, places
from pipeline.artifacts.outcomes import Outcome
from pipeline.artifacts.saved_run import SavedRun
from pipeline.console.command import log
from pipeline.files import storage
from pipeline.preparation import choosing
from pipeline.sources import corrections
from shardline.reviewing.catalog import Catalog
from shardline.reviewing.decisions import Decisions
from shardline.reviewing.queues import Queues
from shardline.reviewing.retraining import Retraining
from shardline.reviewing.suggestions import Suggester
from trainer.kernels.runtime import load_tensorflow

if TYPE_CHECKING:
    from shardline.reviewing.vision import Vision

POLL_SECONDS = 1
GROWTH = 1.2  # While features come in, the suggester waits for this many times as many, and leaves them the cores.


class Desk:
    _features: np.ndarray  # A row for each of the catalog's items.
    embedded: int  # How many of them are filled,
    _fitted: int  # and how many were when `_suggester` was made.
    _suggester: Suggester | None
    _queues: Queues | None
    _named: list[str]  # The classes that `_queues` knows.
    vision: "Vision | None"
    is_embedding: bool

    def __init__(self, root: str, unlabelled: str | None, config: str | None, overrides: Sequence[str]) -> None:
        self.root, self._unlabelled, self._lock = root, unlabelled, threading.RLock()
        self.named_classes: list[str] = []  # In the order in which the page met them, so that their keys stay.
        self.retraining: Retraining | None = None
        self._outcome, self._first = Outcome.load(root), None
        if not (self._outcome or places.latest_run(root)):
            self._first = _from_nothing(root, unlabelled, config, overrides)
        elif config or overrides:
            raise InputError(f"{root} has a run, whose config is used. To change that, use `shardline run`.")
        storage.check_writable(root)
        self._open()
        self.queues()

    def queues(self) -> Queues:
        """As of now. They are worked out again only after a change."""
        with self._lock:
            content, old = corrections.read(self.root), self._queues
            if self.embedded > self._fitted * (GROWTH if self.is_embedding else 1):
                self._fitted, catalog = self.embedded, self.catalog
                is_trained = np.array([bool(item.stored) and item.split == "train" for item in catalog.items])
                self._suggester = Suggester(self._features, catalog.groups, is_trained)
            if old and (old.decisions.content, old.suggester, self._named) == (
                content,
                self._suggester,
                self.named_classes,
            ):
                return old
            decisions = old.decisions if old and old.decisions.content == content else Decisions(self.catalog, content)
            self._queues = Queues(decisions, self.named_classes, self._suggester, self._count_untrained(decisions))
            self.named_classes = self._queues.classes[len(self.catalog.classes) :]
            self._named = list(self.named_classes)
            return self._queues

    def _count_untrained(self, decisions: Decisions) -> int:
        """How many images have other labels than the run had."""
        return sum(
            (own is None) != (was is None) or set(own or ()) != set(was or ())
            for own, was in zip(decisions.labels, self._trained, strict=True)
        )

    def train_again(self) -> None:
        with self._lock:
            if not self._is_training:
                self.retraining = Retraining(self.root, *self._command(Outcome.load(self.root)))

    def keep_up(self) -> None:
        """For the main thread. It never returns."""
        load_tensorflow()
        while True:
            try:
                self.add_features()
            except InputError as error:
                self.problem = f"There are no suggestions or neighbours. {error}"
                log.warning("%s", self.problem)
            while not self.follow_runs() and (self.problem or not self.is_embedding):
                time.sleep(POLL_SECONDS)

    def add_features(self) -> None:
        from shardline.reviewing.vision import Vision

        self.vision, retraining = Vision(self.catalog), self.retraining
        done = 0
        for rows, features in self.vision.features():
            with self._lock:
                if rows and not self._features.size:
                    self._features = np.zeros((len(self.catalog.items), features.shape[1]), np.float32)
                if rows:
                    self._features[rows] = features
                self.embedded = max(self.embedded, done := done + len(rows))
            while self._is_training:  # It gets every core.
                time.sleep(POLL_SECONDS)
            if self.retraining is not retraining:  # The rest can wait until its run is shown.
                return
        self.is_embedding = False

    def follow_runs(self) -> bool:
        """Opens the root again if a run has ended since."""
        try:
            outcome = Outcome.load(self.root)
            if not outcome or outcome.status == "running" or (self._outcome and outcome.date == self._outcome.date):
                return False
            self._outcome = outcome
            self._open()
        except InputError as error:
            self.problem = f"This page still shows the earlier run. {error}"
            return False
        return True

    @property
    def _is_training(self) -> bool:
        return bool(self.retraining and self.retraining.status.get("is_running"))

    def _command(self, outcome: Outcome | None) -> tuple[Config, Sequence[str], str]:
        if outcome:
            return build_config(outcome.config), outcome.flags, outcome.directory
        saved = None if self._first else SavedRun.find(places.find_run(self.root))
        config = saved.config if saved else self._first
        assert config is not None
        return config, (), ""

    def _open(self) -> None:
        catalog = Catalog(self.root, self._command(self._outcome)[0], self._unlabelled)
        trained = Decisions(catalog, corrections.read(catalog.dataset.folder) if catalog.dataset else b"").labels
        with self._lock:
            self.catalog, self._trained, self.problem, self._named = catalog, trained, "", []
            self._features, self.embedded, self._fitted, self.is_embedding = np.zeros(0, np.float32), 0, 0, True
            self._suggester = self._queues = self.vision = None


def _from_nothing(root: str, folder: str | None, config: str | None, overrides: Sequence[str]) -> Config:
    if folder is None:
        raise InputError(f"{root} holds no run. Check --root, or start from images with no labels: --unlabelled=DIR.")
    places.check_may_be_a_root(root)
    given = [f"name={choosing.name_for(folder)}", f"data.source={folder}", "data.layout=unlabelled", *overrides]
    return load_config(config_files.local_name(config) if config else tasks.TASKS[0].preset, given)
