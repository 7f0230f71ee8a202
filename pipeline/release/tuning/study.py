"""A search's trials in Optuna's storage, which all its workers share: who has which, with what settings and result."""

import contextlib
import hashlib
import statistics
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from pipeline.artifacts import journal, trials
from pipeline.artifacts.searches import Trial
from pipeline.release.tuning.space import Range, Space

NAME = "shardline"
RANDOM_TRIALS = 5  # Before the sampler models the scores. Optuna's 10 would be a whole usual search.
DRAWS = 100  # To find settings that have not been tried.
LEAST_FINISHED = 2
_STATES = {"finished": TrialState.COMPLETE, "stopped early": TrialState.PRUNED}


class Study:
    def __init__(self, folder: str, space: Space, seed: int, worker: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._storage, self._space, self._seed, self._worker = journal.open_journal(folder), space, seed, worker
        self._distributions = {key: _distribution(values) for key, values in space.items()}
        optuna.create_study(storage=self._storage, study_name=NAME, load_if_exists=True)
        self._id = self._storage.get_study_id_from_name(NAME)

    def trials(self) -> list[Trial]:
        """Those that have their settings."""
        attributes = (frozen.user_attrs for frozen in self._all())
        return [Trial.model_validate(own.get("ended") or own["begun"]) for own in attributes if "begun" in own]

    def take(self, wanted: int, live_workers: Callable[[], set[str]]) -> int | None:
        """The number of a trial that is now this worker's: one whose worker is gone, or a new one. None if none is."""
        while True:
            known = self._all()
            live = live_workers() - {self._worker}  # Read second, since a worker shows itself before it takes a trial.
            free = [own.number for own in known[:wanted] if not own.state.is_finished() and _holder(own)[1] not in live]
            if free:
                self._note(free[0], f"worker {_holder(known[free[0]])[0] + 1} {self._worker}", True)
                if self.holds(free[0]):
                    return free[0]
            elif len(known) < wanted:
                self._storage.create_new_trial(self._id)
            else:
                return None

    def holds(self, number: int) -> bool:
        frozen = self._all()[number]
        return not frozen.state.is_finished() and _holder(frozen)[1] == self._worker

    def is_over(self, wanted: int) -> bool:
        return sum(frozen.state.is_finished() for frozen in self._all()[:wanted]) == wanted

    def propose(self, number: int) -> dict[str, str]:
        """Settings that promise most, given the trials so far, and that none has had unless all have been tried."""
        seed = int.from_bytes(hashlib.sha256(f"{self._seed} {number}".encode()).digest()[:4], "big")
        known, past = self.trials(), optuna.create_study()
        for trial in known:
            if trial.result.status != "unfinished":
                # One that ended badly counts among the worst. Optuna would forget it, and go there again.
                is_finished = trial.result.status == "finished"
                params = self._params(trial.settings)
                past.add_trial(
                    optuna.trial.create_trial(
                        state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
                        value=trial.result.rank if is_finished else None,
                        params=params,
                        distributions={key: self._distributions[key] for key in params},
                    )
                )
        past.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        for draw in range(DRAWS):
            drawn = past.ask(self._distributions).params
            settings = {key: values.spell(drawn[key]) for key, values in self._space.items()}
            if all(settings != trial.settings for trial in known):
                break
            past.sampler = optuna.samplers.RandomSampler(seed=(seed + draw) % 2**32)
        return settings

    def begin(self, trial: Trial) -> None:
        for key, value in self._params(trial.settings).items():
            distribution = self._distributions[key]
            with _unless_ended():
                self._storage.set_trial_param(
                    self._trial_id(trial.number), key, distribution.to_internal_repr(value), distribution
                )
        self._note(trial.number, "begun", trial.model_dump(mode="json"))

    def end(self, trial: Trial) -> None:
        self._note(trial.number, "ended", trial.model_dump(mode="json"))
        state, rank = _STATES.get(trial.result.status, TrialState.FAIL), trial.result.rank
        values = [rank] if state == TrialState.COMPLETE and rank is not None else None
        with _unless_ended():
            self._storage.set_trial_state_values(self._trial_id(trial.number), state, values)

    def _all(self) -> list[FrozenTrial]:
        return self._storage.get_all_trials(self._id, deepcopy=False)

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)

    def _note(self, number: int, key: str, value: Any) -> None:
        with _unless_ended():
            self._storage.set_trial_user_attr(self._trial_id(number), key, value)

    def _params(self, settings: dict[str, str]) -> dict[str, Any]:
        """As Optuna holds them, without any default that lies outside its range."""
        params: dict[str, Any] = {}
        for key, values in self._space.items():
            if values.kind == "choice":
                params |= {key: settings[key]} if settings[key] in values.words else {}
                continue
            with contextlib.suppress(ValueError):
                number = int(settings[key]) if values.kind == "int" else float(settings[key])
                params |= {key: number} if values.ends[0] <= number <= values.ends[1] else {}
        return params


def thresholds(known: list[Trial]) -> trials.Thresholds:
    """To be pruned, a trial must trail the finished ones' median at that rung, and their best by more than noise."""
    finished = {trial.run: trial.result for trial in known if trial.result.status == "finished"}.values()
    widths = [result.interval[1] - result.interval[0] for result in finished if result.interval]
    found = {}
    for rung in trials.RUNGS:
        ranks = [rank for result in finished if (rank := result.looks.get(rung)) is not None]
        if len(ranks) >= LEAST_FINISHED:
            found[rung] = max(statistics.median(ranks), min(ranks) + min(widths, default=0))
    return found


def _holder(frozen: FrozenTrial) -> tuple[int, str]:
    """The latest turn, and who asked for it first. Every worker reads the journal in one order, so all agree."""
    requests = [key.split() for key in frozen.user_attrs if key.startswith("worker ")]
    return max(((int(turn), worker) for _, turn, worker in requests), key=lambda pair: pair[0], default=(0, ""))


def _unless_ended() -> contextlib.AbstractContextManager[None]:
    """A worker that was taken for dead may end its trial after all."""
    return contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError)


def _distribution(values: Range) -> BaseDistribution:
    if values.kind == "choice":
        return CategoricalDistribution(values.words)
    if values.kind == "int":
        return IntDistribution(int(values.words[0]), int(values.words[1]))
    return FloatDistribution(*values.ends, log=values.kind == "log")
