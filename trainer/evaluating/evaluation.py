"""Evaluates a split in batches of one shape. Padding is masked, so every example counts once."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.artifacts import evaluations, metric_text, run_files
from pipeline.console.command import log
from pipeline.dataset import Dataset
from trainer.engines.base import Engine
from trainer.evaluating import calibration, findings, image_distances
from trainer.evaluating.scores import Scores, tally
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, Summary
from trainer.reporting.summaries import Summaries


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
        self, host: BuiltModel, engine: Engine, dataset: Dataset, model_dir: str, split: str, batch_size: int | None
    ) -> None:
        image_distances.check(host)
        self.host = host
        self.last: Evaluation | None = None
        self._engine, self._dataset, self._model_dir, self._split = engine, dataset, model_dir, split
        self._wanted_batch_size = batch_size or host.config.evaluate.batch_per_replica * engine.replicas
        self._final_scores: Scores | None = None  # Of `last`, if that may be the final evaluation.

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

    def conclude(self, step: int, pictures: Dataset) -> Evaluation:
        """The final evaluation, with all its findings. `pictures` is the dataset that any frozen features came from."""
        if self.last is None or self.last.step != step or self._final_scores is None:
            with Summaries(self._model_dir) as summaries:
                self.evaluate(step, summaries, may_be_final=True)
        assert self.last and self._final_scores
        self._write_findings(step, self._split, self._final_scores, pictures)
        return self.last

    def score_test(self, step: int, pictures: Dataset) -> None:
        """Once for each set of weights. Nothing that chooses or judges a model reads the result."""
        judged = evaluations.read(self._model_dir)
        known = judged and evaluations.read_final_test(self._model_dir, judged)
        if judged and known and (known.data_digest, known.headline) == (judged.data_digest, judged.headline):
            _log(known)
        else:
            self._write_findings(step, "test", self._score(step, "test", lambda: None, True)[0], pictures)

    def _score(self, step: int, split: str, poll: Callable[[], None], is_final: bool) -> tuple[Scores, Summary]:
        read_val = (lambda: self._batches("val", poll)) if "val" in self._dataset.splits else None
        calibration.calibrate(self.host, self._model_dir, step, read_val)
        synthetic = " (synthetic data)" if self._dataset.manifest.get("synthetic") else ""
        title, count = f"{self.host.config.name}{synthetic}: {split}, step {step}", self._dataset.count(split)
        return tally(self.host, lambda n: self._batches(n, poll), split, count, title, wants_intervals=is_final)

    def _brief(self, step: int, split: str, scores: Scores) -> evaluations.Evaluation:
        digest = self._dataset.content_digest
        return evaluations.Evaluation(
            step=step, split=split, examples=scores.count, data_digest=digest, metrics=scores.metrics
        )

    def _write_findings(self, step: int, split: str, scores: Scores, pictures: Dataset) -> None:
        digest = calibration.weights_digest(self.host)
        brief = self._brief(step, split, scores).model_copy(update={"weights_digest": digest})
        _log(findings.write(self.host, self._dataset, pictures, self._model_dir, brief, scores, split == self._split))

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
