"""Evaluates a split in batches of one shape. Padding is masked, so every example counts once."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.artifacts import evaluations, metric_text, run_files
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import content_cache
from pipeline.preparation import folds
from trainer.engines.base import Engine
from trainer.evaluating import calibration, findings, galleries, held_out, image_distances
from trainer.evaluating.scores import Scores, tally, with_truth
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, HeldOut, Summary
from trainer.reporting.summaries import Summaries

VECTORS_AT_ONCE = 256


class Evaluation(NamedTuple):
    step: int
    split: str
    metrics: dict[str, float | None]  # None where a metric is not a finite number.
    rank: float | None  # Lower is better.
    has_pictures: bool
    text: list[str]
    tie_break: float | None = None  # Lower is better, between equal ranks.


class Evaluator:
    def __init__(
        self,
        host: BuiltModel,
        engine: Engine,
        data: tuple[Dataset, Dataset],
        model_dir: str,
        split: str,
        batch_size: int | None,
        *,
        is_own_data: bool = True,
    ) -> None:
        """`data` is what `host` takes, and the dataset of images: the same, unless it takes frozen features."""
        image_distances.check(host)
        self.host = host
        self.last: Evaluation | None = None
        self._engine, (self._dataset, self._images), self._model_dir, self._split = engine, data, model_dir, split
        usual = host.config.evaluate.batch_per_replica
        if self._dataset is not self._images and host.config.model.summarizes_images:
            usual = max(usual, VECTORS_AT_ONCE)
        self._wanted_batch_size = batch_size or (1 if host.is_tiled else usual) * engine.replicas
        self._final_scores: Scores | None = None  # Of `last`, if that may be the final evaluation.
        self._is_own_data = is_own_data
        self._held_out: HeldOut | None = None
        self._is_out_of_fold = is_own_data and bool(host.config.model.fold_count)
        # The split that the model calibrates on. Only the run's own train has folds that the model kept to.
        self._chooser = "train" if self._is_out_of_fold and not self._images.is_cross_validated else "val"

    def evaluate(
        self,
        step: int,
        summaries: Summaries,
        *,
        before_write: Callable[[], None] | None = None,
        poll: Callable[[], None] = lambda: None,
        may_be_final: bool = False,
    ) -> Evaluation:
        """The metrics alone, of the weights in `host`. `poll` is called between batches, and may raise to give up."""
        split, self._final_scores = self._split, None
        scores, summary = self._score(step, split, poll, may_be_final)
        metrics = scores.metrics
        log.info("Step %d on %s (%d examples): %s", step, split, scores.count, _headline(scores))

        if before_write:
            before_write()
        for name, picture in summary.pictures.items():
            run_files.write_picture(self._model_dir, name, picture)
        summaries.scalars({split: metrics}, step)
        summaries.pictures(split, summary.pictures, step)
        summaries.flush()
        evaluations.write_brief(self._model_dir, self._brief(step, split, scores))
        rank, tie_break = self._rank(metrics), metrics.get(self.host.model.tie_breaking_metric or "")
        self.last = Evaluation(step, split, metrics, rank, bool(summary.pictures), summary.text, tie_break)
        self._final_scores = scores if may_be_final else None
        return self.last

    def conclude(self, step: int) -> Evaluation:
        """The final evaluation, with all its findings."""
        if self.last is None or self.last.step != step or self._final_scores is None:
            with Summaries(self._model_dir) as summaries:
                self.evaluate(step, summaries, may_be_final=True)
        assert self.last and self._final_scores
        self._write_findings(step, self._split, self._final_scores)
        if self._held_out and self._is_out_of_fold:
            held_out.save(self._model_dir, self._images.facts(self._chooser), self._held_out, self._folds)
        return self.last

    def score_test(self, step: int) -> None:
        """Once for each set of weights. Nothing that chooses or judges a model reads the result."""
        judged = evaluations.read(self._model_dir)
        known = judged and evaluations.read_final_test(self._model_dir, judged)
        if judged and known and (known.data_digest, known.headline) == (judged.data_digest, judged.headline):
            _log(known)
        else:
            self._write_findings(step, "test", self._score(step, "test", lambda: None, True)[0])

    def list_suspects(self) -> None:
        """After `conclude`, in each split that the run has features of and held-out predictions for."""
        others = [own for own in self._dataset.splits if "train" not in self._images.stored_as(own)]
        if self.host.task.doubts_train:  # Without features, each split would cost a pass through the backbone.
            others = [*self._dataset.splits] * (self._dataset is not self._images)
        read = {split: self._batches(split, lambda: None) for split in others}
        read |= {self._images.stored_as(self._chooser)[0]: self._held_out_batches()} if self._held_out else {}
        keep = self.host.task.keep
        kept = {split: content_cache.join([keep(with_truth(batch)) for batch in own]) for split, own in read.items()}
        if kept:
            galleries.write_suspects(self.host.task, kept, self._images, self._model_dir)

    def _score(self, step: int, split: str, poll: Callable[[], None], is_final: bool) -> tuple[Scores, Summary]:
        # The stored choices will do, unless the predictions that come with making them are wanted too.
        is_wanted = self._is_own_data and split == self._split and (split == self._chooser or self._is_out_of_fold)
        if self.host.calibrated and (is_wanted or not calibration.restore(self.host, self._model_dir, step)):
            read = (lambda: self._to_choose_on(poll)) if self._chooser in self._dataset.splits else None
            self._held_out = calibration.calibrate(self.host, self._model_dir, step, read)
        synthetic = " (synthetic data)" if self._dataset.manifest.get("synthetic") else ""
        title, count = f"{self.host.config.name}{synthetic}: {split}, step {step}", self._dataset.count(split)

        def scored(wanted: str) -> Iterator[Arrays]:
            return (
                self._held_out_batches()
                if self._held_out and wanted == self._chooser == "val"
                else self._batches(wanted, poll)
            )

        return tally(self.host, scored, split, count, title, wants_intervals=is_final)

    @functools.cached_property
    def _folds(self) -> folds.Folds:
        return folds.of_split(self._images, self._chooser, self.host.config.model.fold_count or folds.USUAL_COUNT)

    def _to_choose_on(self, poll: Callable[[], None]) -> Iterator[Arrays]:
        read, columns = self._batches(self._chooser, poll), self._folds._asdict()
        return (batch | own for batch, own in held_out.with_columns(read, columns, self._dataset.schema.input_field))

    def _held_out_batches(self) -> Iterator[Arrays]:
        assert self._held_out
        return held_out.scored(
            self.host, self._dataset, self._chooser, self._held_out.predictions, self._wanted_batch_size
        )

    def _brief(self, step: int, split: str, scores: Scores) -> evaluations.Evaluation:
        digest = self._dataset.content_digest
        return evaluations.Evaluation(
            step=step, split=split, examples=scores.count, data_digest=digest, metrics=scores.metrics
        )

    def _write_findings(self, step: int, split: str, scores: Scores) -> None:
        digest = calibration.weights_digest(self.host)
        doubts = [evaluations.Doubt(text=text) for text in self._held_out.warnings] if self._held_out else []
        brief = self._brief(step, split, scores).model_copy(update={"weights_digest": digest, "doubts": doubts})
        if split == "val" and self._images.is_cross_validated and self._held_out:
            found = held_out.ungrouped(
                self.host, self._dataset, self._held_out, self._folds, brief, self._wanted_batch_size
            )
            brief = brief.model_copy(update={"folds": self.host.config.model.fold_count, "ungrouped": found})
        _log(
            findings.write(self.host, self._dataset, self._images, self._model_dir, brief, scores, split == self._split)
        )

    def _batches(self, split: str, poll: Callable[[], None]) -> Iterator[Arrays]:
        remaining, replicas = self._dataset.count(split), self._engine.replicas
        # One size for every split, so that the model is traced once.
        size = math.ceil(min(self._wanted_batch_size, self._dataset.count(self._split)) / replicas) * replicas
        for outputs in self._engine.infer(self.host, self._dataset, split, size):
            poll()
            yield {name: value[:remaining] for name, value in outputs.items()}
            remaining -= size

    def _rank(self, metrics: dict[str, float | None]) -> float | None:
        model, name = self.host.model, self.host.ranking_metric
        if name not in metrics:
            raise InputError(f"The model's ranking_metric is {name!r}, but it has only {sorted(metrics)}. Name one.")
        value = metrics[name]
        return -value if value is not None and model.higher_is_better else value


def _headline(scores: Scores) -> str:
    """Leaves out families such as accuracy/<class>. Only the intervals that cost nothing decide the digits."""
    found = scores.mean_intervals(np.arange(scores.count)) | scores.given_intervals
    values = ((name, value) for name, value in scores.metrics.items() if "/" not in name)
    return ", ".join(f"{name} {metric_text.show(value, found.get(name), scores.count)}" for name, value in values)


def _log(evaluation: evaluations.Evaluation) -> None:
    for line in findings.describe(evaluation):
        log.info("%s", line)
