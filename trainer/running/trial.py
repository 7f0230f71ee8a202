"""A run as a search's trial: it is scored on the way, ends if it is hopeless, and writes down how it ended.

A look stays out of the history, so it chooses no checkpoint, and a finished trial equals the plain run of its config.
"""

import math
import re
from typing import Any

from configs.errors import DivergedError
from pipeline.artifacts import evaluations, trials
from trainer.evaluating.evaluation import Evaluation
from trainer.learning.built_model import BuiltModel


class Trial:
    def __init__(self, model_dir: str, bars: trials.Bars, last_step: int, built: BuiltModel) -> None:
        self._model_dir, self._bars, self._built = model_dir, bars, built
        self._result = trials.read(model_dir)
        steps = {math.ceil(last_step * look / 100): look for look in trials.LOOKS}
        self.looks = {step: look for step, look in steps.items() if step < last_step}

    @property
    def is_hopeless(self) -> bool:
        return self._result.status == "stopped early"

    def wants_look(self, step: int) -> bool:
        return step in self.looks and self.looks[step] not in self._result.looks

    def look(self, evaluation: Evaluation) -> None:
        look = self.looks[evaluation.step]
        is_hopeless = look in self._bars and (evaluation.rank is None or evaluation.rank > self._bars[look])
        looks = self._result.looks | {look: evaluation.rank}
        self._record(evaluation, looks=looks, status="stopped early" if is_hopeless else "unfinished")

    def finish(self, evaluation: Evaluation) -> None:
        """With the final evaluation, once its findings are stored."""
        metric, stored = self._built.ranking_metric, evaluations.read(self._model_dir, "val")
        assert stored is not None
        if evaluation.rank is None:
            self._record(evaluation, status="diverged", reason=f"Its {metric} is not finite.")
        else:
            self._record(evaluation, status="finished", interval=stored.intervals.get(metric))

    def diverge(self, error: DivergedError) -> None:
        reason = " ".join(re.split(r"(?<=\.) ", str(error))[1:2])  # What was not finite. The cure is for a plain run.
        self._write(status="diverged", reason=reason, rank=None, tie_break=None)

    def _record(self, evaluation: Evaluation, **facts: Any) -> None:
        scores = {"step": evaluation.step, "rank": evaluation.rank, "tie_break": evaluation.tie_break}
        metric = {"metric": self._built.ranking_metric, "higher_is_better": self._built.model.higher_is_better}
        self._write(**scores, **metric, **facts)

    def _write(self, **facts: Any) -> None:
        self._result = self._result.model_copy(update=facts)
        trials.write(self._model_dir, self._result)
