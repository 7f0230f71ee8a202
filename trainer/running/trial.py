"""A run as a search's trial: it is scored on the way, may be pruned, and writes down how it ended.

A rung's score stays out of the history, so a finished trial equals the plain run of its config.
"""

import math
from typing import Any

from configs.errors import DivergedError
from pipeline.artifacts import evaluations, trials
from trainer.evaluating.evaluation import Evaluation
from trainer.learning.built_model import BuiltModel


class Trial:
    def __init__(self, model_dir: str, thresholds: trials.Thresholds, last_step: int, built: BuiltModel) -> None:
        self._model_dir, self._thresholds, self._built = model_dir, thresholds, built
        self._result = trials.read(model_dir)
        steps = {math.ceil(last_step * rung / 100): rung for rung in trials.RUNGS}
        self.looks = {step: rung for step, rung in steps.items() if step < last_step}

    @property
    def is_pruned(self) -> bool:
        return self._result.status == "stopped early"

    def wants_rung(self, step: int) -> bool:
        return step in self.looks and self.looks[step] not in self._result.looks

    def rung(self, evaluation: Evaluation) -> None:
        rung = self.looks[evaluation.step]
        is_pruned = rung in self._thresholds and (evaluation.rank is None or evaluation.rank > self._thresholds[rung])
        looks = self._result.looks | {rung: evaluation.rank}
        self._record(evaluation, looks=looks, status="stopped early" if is_pruned else "unfinished")

    def finish(self, evaluation: Evaluation) -> None:
        """With the final evaluation, once its findings are stored."""
        metric, stored = self._built.ranking_metric, evaluations.read(self._model_dir, "val")
        assert stored is not None
        if evaluation.rank is None:
            self._record(evaluation, status="diverged", reason=f"Its {metric} is not finite.")
        else:
            self._record(evaluation, status="finished", interval=stored.intervals.get(metric))

    def diverge(self, error: DivergedError) -> None:
        self._write(status="diverged", reason=error.cause, rank=None, tie_break=None)

    def _record(self, evaluation: Evaluation, **facts: Any) -> None:
        scores = {"step": evaluation.step, "rank": evaluation.rank, "tie_break": evaluation.tie_break}
        metric = {"metric": self._built.ranking_metric, "higher_is_better": self._built.model.higher_is_better}
        self._write(**scores, **metric, **facts)

    def _write(self, **facts: Any) -> None:
        self._result = self._result.model_copy(update=facts)
        self._result.save(self._model_dir)
