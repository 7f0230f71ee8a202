"""The schedule around the steps: how long each call runs, and when to log, save, evaluate and stop.

An engine asks `next_count()`, runs that many steps, and calls `after_call()`; at 0 it calls `finish()`.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from configs.errors import DivergedError, StoppedError, flag
from pipeline.artifacts import stopping
from pipeline.artifacts.history import CLOSING, History
from pipeline.console.command import check_not_stopped, log, on_stop_signals
from pipeline.machines import cluster
from trainer.engines.watchdog import Watchdog
from trainer.evaluating.evaluation import Evaluation, Evaluator
from trainer.inputs.recipe import Recipe
from trainer.learning.averaging import averaged
from trainer.learning.built_model import State
from trainer.learning.checkpoints import NOTES, Checkpoints
from trainer.learning.learner import LOSS_SUMS_KEY, Report
from trainer.reporting.progress import Progress
from trainer.reporting.summaries import Summaries
from trainer.running.early_end import EarlyEnd
from trainer.running.pace import Pace
from trainer.running.trial import Trial

PROFILED_STEPS = 5
LOSS_NAMES_KEY = NOTES + "loss_names"
WORRYING_SKIPPED_SHARE = 0.1


class Supervisor:
    def __init__(
        self,
        recipe: Recipe,
        step: int,
        checkpoints: Checkpoints,
        history: History,
        summaries: Summaries,
        evaluator: Evaluator,
        check_owner: Callable[[], None] | None,
        trial: Trial | None,
    ) -> None:
        """`check_owner` is None on a worker that is not the chief, which writes nothing."""
        self.step = step
        self._recipe, self._settings = recipe, recipe.config.train
        self._checkpoints, self._history, self._summaries = checkpoints, history, summaries
        self._evaluator, self._check_owner, self._trial = evaluator, check_owner, trial
        self._progress = Progress(step, recipe.last_step, recipe.batch_size)
        self._early_end = EarlyEnd(recipe, step, checkpoints.model_dir, is_chief=check_owner is not None)
        self._watchdog = Watchdog(self._settings.stall_seconds, self._what_is_kept)
        self._pace = Pace()
        self._report = Report(step, {}, 0, summed_steps=0)
        self._saved_step = step
        self._saved_at = self._call_began = time.monotonic()
        self._profiled = range(0)
        self._signal: str | None = None

    @property
    def is_finished(self) -> bool:
        is_pruned = self._trial is not None and self._trial.is_pruned
        return self.step >= self._recipe.last_step or self._early_end.reason is not None or is_pruned

    @property
    def needs_engine(self) -> bool:
        """Ask after `catch_up`. Other workers hear of an early end only through the engine."""
        return self.step < self._recipe.last_step if cluster.task()[1] > 1 else not self.is_finished

    @property
    def schedule_end(self) -> int:
        """Where the rate's schedule should end: sooner than planned if train.max_minutes will cut the run short."""
        likely = self._early_end.last_step
        return likely if likely < self._recipe.last_step else self._recipe.total_steps

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        """Enter it just around the loop: here a stop signal waits for a checkpoint, elsewhere it acts at once."""
        check_not_stopped()
        with on_stop_signals(self._note_signal), self._progress.shown(), self._watchdog:
            yield
        if self._signal or not (self.is_finished or self._has_chief_ended()):
            cause = f"{self._signal} arrived" if self._signal else "Another worker was stopped"
            raise StoppedError(f"{cause}; step {self.step} is saved. Run the same command again to resume.")
        if self._report.skipped_steps > WORRYING_SKIPPED_SHARE * self.step:
            log.warning(
                "float16 overflowed in %d of %d steps, which changed no weight. Train for longer, or in float32.",
                *(self._report.skipped_steps, self.step),
            )

    def profile(self) -> None:
        """Traces a few steps, after a first one has compiled the graph."""
        self._profiled = range(self.step + 1, min(self.step + 1 + PROFILED_STEPS, self._recipe.last_step))

    def catch_up(self, state: State) -> None:
        """Does what a stop may have cut off just after the last checkpoint."""
        if not self._check_owner:
            return
        self._warn_of_idle_keys()
        if not self.step:
            return
        if LOSS_NAMES_KEY in state:
            names, sums = state[LOSS_NAMES_KEY].tolist(), state[LOSS_SUMS_KEY].tolist()
            self._report = Report(self.step, dict(zip(names, sums, strict=False)), 0, int(sums[-1]))
        self._settle(state)
        if not self.is_finished:
            self._history.reopen()
        self._prune()

    def next_count(self) -> int:
        self._call_began = time.monotonic()
        if self._signal or self.is_finished:
            return 0
        periods = (self._settings.log_every, self._settings.checkpoint_every, self._settings.evaluate_every)
        limits = [period - self.step % period for period in periods if period]
        edges = (self._profiled.start, self._profiled.stop, *(self._trial.looks if self._trial else ()))
        limits += [edge - self.step for edge in edges if edge > self.step]
        pace = self._recipe.config.runtime.steps_per_call or self._pace.steps_per_call
        count = min(pace, self._early_end.last_step - self.step, *limits)
        self._watchdog.restart(self._pace.expected_seconds(count))
        return count

    def after_call(self, report: Report, read_state: Callable[[], State]) -> None:
        self._watchdog.restart()
        self._pace.note_call(report.step - self.step, max(time.monotonic() - self._call_began, 1e-6))
        self.step, self._report = report.step, report
        self._summaries.trace(self.step in self._profiled)
        if report.diverged_at:
            raise self.diverged(f"The loss is not finite at step {report.diverged_at}.")
        self._early_end.after_call(self.step)
        self._log()
        is_overdue = time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds
        is_scored = self._is_evaluation_due() or self._is_rung_due()
        if self._check_owner and (is_overdue or self._is_due(self._settings.checkpoint_every) or is_scored):
            self._save(read_state())

    def finish(self, read_state: Callable[[], State]) -> None:
        if self._check_owner and self._saved_step != self.step:
            self._save(read_state())

    def diverged(self, what: str) -> DivergedError:
        hint = f"Lower the learning rate; a run with checkpoints needs a new {flag('model_dir')}, "
        hint += "with --warm_start to reuse them."
        if self._recipe.config.runtime.precision == "float16":
            hint += " If values only outgrew float16, resume with --set=runtime.precision=float32."
        error = DivergedError(f"Training diverged. {what} {self._what_is_kept()} {hint}")
        error.cause = what
        return error

    def _is_due(self, period: int) -> bool:
        return self.step % period == 0 or self.is_finished

    def _is_evaluation_due(self) -> bool:
        return bool(self._settings.evaluate_every) and self._is_due(self._settings.evaluate_every)

    def _is_rung_due(self) -> bool:
        return self._trial is not None and self._trial.wants_rung(self.step) and not self.is_finished

    def _has_chief_ended(self) -> bool:
        return (
            not self._check_owner and stopping.ended_at(self._checkpoints.model_dir, self._recipe.config) == self.step
        )

    def _warn_of_idle_keys(self) -> None:
        schedule = self._recipe.config.schedule
        if schedule.shape != "linear" and not schedule.decay_share:
            log.warning(
                "schedule.shape does nothing while schedule.decay_share is 0. Set that to 1 to decay throughout."
            )
        if self._settings.patience and not self._settings.evaluate_every:
            log.warning("train.patience does nothing while train.evaluate_every is 0.")

    def _log(self) -> None:
        is_logged, rate = self._is_due(self._settings.log_every), self._pace.steps_per_second
        self._progress.update(self.step, self._mean_losses(), rate, is_logged=is_logged, end=self._early_end.last_step)
        if is_logged and self._check_owner and self._add_loss_row():
            speed = {"examples_per_second": rate * self._recipe.batch_size}
            self._summaries.scalars({"loss": self._mean_losses(), "speed": speed}, self.step)

    def _mean_losses(self) -> dict[str, float]:
        steps = self._report.summed_steps
        return {name: total / steps for name, total in self._report.loss_sums.items() if steps}

    def _add_loss_row(self) -> bool:
        means, rows = self._mean_losses(), self._history.losses
        if not means or not np.isfinite(list(means.values())).all() or (rows and rows[-1]["step"] == self.step):
            return False
        rows.append(self._row(self._settings.log_every, values=means))
        return True

    def _row(self, period: int, **content: Any) -> dict[str, Any]:
        return {"step": self.step, **content} | ({CLOSING: True} if self.step % period else {})

    def _save(self, state: State) -> None:
        assert self._check_owner is not None
        with self._watchdog.paused():
            for key, value in state.items():
                if not key.startswith(NOTES) and not np.isfinite(value).all():
                    raise self.diverged(f"{key} is not finite at step {self.step}.")
            self._check_owner()
            self._history.save(self._checkpoints.model_dir)
            self._checkpoints.save({**state, LOSS_NAMES_KEY: np.array(list(self._report.loss_sums))})
            self._saved_step = self.step
            self._prune()
            self._summaries.flush()
            self._settle(state)
        self._saved_at = time.monotonic()

    def _settle(self, state: State) -> None:
        """What follows a checkpoint. A second time, it does only what the first left undone."""
        try:
            if self._is_evaluation_due() and all(row["step"] != self.step for row in self._history.evaluations):
                self._evaluate(state)
            if self._trial and self._is_rung_due():
                last = self._evaluator.last
                self._trial.rung(last if last and last.step == self.step else self._score(state))
        except StoppedError:  # It is done when the run resumes.
            if not self._signal:
                raise
        self._early_end.record(self._history)
        if self.is_finished and self._add_loss_row():
            self._history.save(self._checkpoints.model_dir)
        if self._early_end.reason and self.step < self._recipe.last_step:
            ending = (self.step, self._recipe.last_step, self._early_end.reason)
            log.info("Training ends at step %d of %d: %s. Raise that key to resume.", *ending)

    def _prune(self) -> None:
        steps = self._checkpoints.steps()
        # If the run goes on, its closing evaluation is forgotten, and the best of the others counts again.
        runner_up = self._history.best_step(among=steps, with_closing=False)
        self._checkpoints.keep_only(self._settings.keep_checkpoints, self._history.best_step(among=steps), runner_up)

    def _score(self, state: State) -> Evaluation:
        self._evaluator.host.load(averaged(state))
        return self._evaluator.evaluate(
            self.step, self._summaries, before_write=self._check_owner, poll=self._poll, may_be_final=self.is_finished
        )

    def _evaluate(self, state: State) -> None:
        result = self._score(state)
        if self._settings.patience and result.split != "val" and not self._history.evaluations:
            log.warning("train.patience does nothing here: it needs val, and this run evaluates on %s.", result.split)
        row = self._row(self._settings.evaluate_every, split=result.split, metrics=result.metrics, rank=result.rank)
        self._history.evaluations.append(row | ({} if result.tie_break is None else {"tie_break": result.tie_break}))
        self._history.save(self._checkpoints.model_dir)

    def _poll(self) -> None:
        if self._signal:
            raise StoppedError

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._signal = signal.Signals(number).name

    def _what_is_kept(self) -> str:
        return f"The checkpoint of step {self._saved_step} is kept." if self._saved_step else "Nothing was saved."
