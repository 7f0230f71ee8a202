"""train.patience and train.max_minutes: what ends a run before its last step."""

import math
import time

from pipeline.artifacts.history import History
from pipeline.artifacts.stopping import Spent
from trainer.inputs.recipe import Recipe

# A speed is trusted once it has been measured for this long, or for this share of the time limit.
MEASURING_SECONDS, MEASURING_SHARE = 10, 0.05


class EarlyEnd:
    def __init__(self, recipe: Recipe, step: int, model_dir: str, is_chief: bool) -> None:
        """Only the chief evaluates and keeps the time. The other workers stop when it does."""
        settings = recipe.config.train
        self._recipe, self._model_dir = recipe, model_dir
        self._is_on = is_chief and bool(settings.patience or settings.max_minutes)
        self._limit = 60 * settings.max_minutes if is_chief and settings.max_minutes else math.inf
        self._recorded = (Spent.load(model_dir) if self._is_on and step else None) or Spent()
        self._spent = Spent(step=step, seconds=self._recorded.seconds)
        self._began = time.monotonic() - self._spent.seconds
        self._first_call: Spent | None = None
        self.last_step = recipe.last_step  # As far as the time is likely to reach.
        if self._spent.seconds:  # Else a rate that had decayed would jump back up until the speed is known again.
            self._foresee(step / self._spent.seconds)

    @property
    def reason(self) -> str | None:
        return self._spent.reason_to_end(self._recipe.config)

    def after_call(self, step: int) -> None:
        if not self._is_on:
            return
        self._spent = self._spent.model_copy(update={"step": step, "seconds": time.monotonic() - self._began})
        # The first call compiled, so speed counts from its end. It includes saving and evaluating, as the rest will.
        self._first_call = self._first_call or self._spent
        seconds = self._spent.seconds - self._first_call.seconds
        if seconds >= min(MEASURING_SECONDS, MEASURING_SHARE * self._limit):
            self._foresee((step - self._first_call.step) / seconds)
        self.last_step = min(max(self.last_step, step + 1), self._recipe.last_step)

    def record(self, history: History) -> None:
        """Call it once the current step is saved and, if that is due, evaluated."""
        if self._is_on:
            self._spent = self._spent.model_copy(update={"evaluations_since_best": history.evaluations_since_best()})
            if self._spent != self._recorded:
                self._spent.save(self._model_dir)
                self._recorded = self._spent

    def _foresee(self, steps_per_second: float) -> None:
        steps_left = max(1, (self._limit - self._spent.seconds) * steps_per_second)
        self.last_step = math.ceil(min(self._recipe.last_step, self._spent.step + steps_left))
