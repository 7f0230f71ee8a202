"""One worker of a search. It takes trials until none is left, and each is an ordinary run in a child process."""

import contextlib
import dataclasses
import hashlib
import os
import posixpath
import random
import time
import uuid

from configs import migrations
from configs.errors import InputError, StoppedError
from configs.identity import settings
from configs.schema import Config, check_has_model
from configs.sections.base import Effect
from pipeline.artifacts import leases, outcomes, places, resolved_config, run_definition, searches, trials
from pipeline.artifacts.searches import Search, Trial
from pipeline.console import processes
from pipeline.console.command import log, printable
from pipeline.dataset import Dataset
from pipeline.files import buckets, storage
from pipeline.formats import records
from pipeline.release import report, run_folder
from pipeline.release.preparing import prepare_in_root
from pipeline.release.run_request import RunRequest
from pipeline.release.stage_cache import stage_key
from pipeline.release.tuning import space, study

SILENT_SECONDS = 4 * leases.RENEW_SECONDS  # After this, another machine's worker is taken for dead.
POLL_SECONDS = 2
MOST_FAILURES = 3  # In a row. More speak of the machine, not of the settings.


def search(request: RunRequest, ranges: space.Space, wanted: int) -> Search:
    with contextlib.ExitStack() as stack:
        return _Worker(request, ranges, wanted, stack).work()


class _Worker:
    def __init__(self, request: RunRequest, ranges: space.Space, wanted: int, stack: contextlib.ExitStack) -> None:
        self._request, self._space, self._wanted, self._stack = request, ranges, wanted, stack
        root, config = request.root, request.config
        self._dataset = prepare_in_root(root, config, stack, tpu=self._request.tpu, is_shared=True)[0].seen_by(
            config.model
        )
        if "val" not in self._dataset.splits:
            raise InputError(
                "Only val may choose settings, and this data has none. Add a val folder, "
                "or hold some of train out with --set=data.val_fraction=0.1."
            )
        self._warm_start = request.warm_start and places.find_run(request.warm_start)
        stack.enter_context(leases.held_where_in_a_root(self._warm_start))
        origins = run_definition.origins_of(config, self._warm_start, {})
        recipe = {
            key: value
            for effect in (Effect.FIXED, Effect.ADJUSTABLE, Effect.SELECTING)
            for key, value in settings(config, effect).items()
            if key not in ("export.formats", "export.tvm_cpu") and not key.startswith("gate.")
        }
        spelled = sorted((key, str(values)) for key, values in ranges.items())
        parts = self._dataset.content_digest, recipe, spelled, dataclasses.asdict(origins)
        tree, latest = config.model_dump(mode="json"), searches.Search.load(root)
        old_name = migrations.search_name(tree, latest.config if latest else tree, *parts)
        is_old = bool(storage.list_files(searches.path(root, old_name)))
        self._name = old_name if is_old else stage_key("train", "search", *parts)[: run_folder.FOLDER_DIGITS]
        self._workers, name = searches.path(root, self._name, "workers"), uuid.uuid4().hex
        stack.enter_context(leases.held(root, storage.join(self._workers, name)))
        self._study = study.Study(searches.path(root, self._name), ranges, config.seed, name)
        self._failures = 0

    def work(self) -> Search:
        shown = "".join(f"\n  {printable(f'{key}={values}')}" for key, values in self._space.items())
        log.info("Searching in %d trials, of which %d have ended:%s", self._wanted, self._summary().ended, shown)
        is_waiting = False
        while not self._study.is_over(self._wanted):
            if (number := self._study.take(self._wanted, self._live_workers)) is not None:
                self._carry_out(self._begin(number))
                continue
            if not is_waiting:
                log.info("Waiting for other workers' trials. One that is silent for %d s loses its.", SILENT_SECONDS)
            is_waiting = True
            time.sleep(POLL_SECONDS)
        return self._publish()

    def _live_workers(self) -> set[str]:
        leased = leases.leased(self._request.root, SILENT_SECONDS)
        return {posixpath.basename(name) for name in leased if posixpath.dirname(name) == self._workers}

    def _begin(self, number: int) -> Trial:
        known = self._study.trials()
        if begun := next((trial for trial in known if trial.number == number), None):
            return begun
        chosen = self._study.propose(number) if number else space.defaults(self._request.config, self._space)
        run = trials.folder_name(number, stage_key("train", self._name, chosen))
        trial = Trial(number=number, run=run, settings=chosen, result=trials.Result())
        # Once a small space is used up, a repeat would only train the same weights again.
        twin = next((own for own in known if own.settings == chosen and own.result.status != "unfinished"), None)
        trial = twin.model_copy(update={"number": number}) if twin else trial
        self._study.begin(trial)
        return trial

    def _carry_out(self, trial: Trial) -> None:
        self._publish()
        words = " ".join(f"{key}={text}" for key, text in trial.settings.items())
        log.info("\nTrial %s: %s", trial.name, printable(words))
        try:
            result = trial.result if trial.result.status != "unfinished" else self._result(trial)
            self._failures = 0
        except (_UnfitError, processes.ChildFailedError) as error:
            if error.exit_code == StoppedError.exit_code:
                raise
            if not self._study.holds(trial.number):
                return
            self._failures += isinstance(error, processes.ChildFailedError)
            if trial.number == 0 or self._failures >= MOST_FAILURES:  # It stays open, for when the cause is cured.
                raise
            result = trials.Result(status="failed", reason=str(error) or getattr(error, "said", ""))
        trial = trial.model_copy(update={"result": result})
        self._study.end(trial)
        summary = self._publish()
        score = f"{result.metric} {summary.show(trial)} on val" if result.rank is not None else result.reason
        log.info("Trial %s %s: %s", trial.name, result.status, printable(score))

    def _result(self, trial: Trial) -> trials.Result:
        root = self._request.root
        model_dir = storage.join(root, places.MODEL, trial.run)
        if trials.read(model_dir).status == "unfinished":
            config = self._config(trial)
            thresholds = (
                study.thresholds(self._study.trials()) if trial.number else {}
            )  # The defaults always go to the end.
            flags = [*self._request.trainer_flags, "--mode=train", f"--data_dir={self._dataset_for(config).folder}"]
            flags += [f"--model_dir={model_dir}", *([f"--warm_start={self._warm_start}"] if self._warm_start else [])]
            with leases.held(root, model_dir), resolved_config.written(config, thresholds) as config_flag:
                processes.run_module("trainer.task", [*flags, config_flag])
        result, metric = trials.read(model_dir), self._summary().metric
        if metric and result.metric not in ("", metric):
            raise _UnfitError(f"It is ranked by {result.metric}, and the other trials by {metric}.")
        return result

    def _config(self, trial: Trial) -> Config:
        try:
            config = space.apply(self._request.config, trial.settings if trial.number else {})
            check_has_model(config)
        except InputError as error:  # Values that are each allowed may not go together.
            raise _UnfitError(str(error)) from None
        return config

    def _dataset_for(self, config: Config) -> Dataset:
        base = self._request.config
        if config.data == base.data and bool(config.model.fold_count) == bool(base.model.fold_count):
            return self._dataset
        dataset = prepare_in_root(self._request.root, config, self._stack, tpu=self._request.tpu, is_shared=True)[
            0
        ].seen_by(config.model)
        if _val_digest(dataset) != _val_digest(self._dataset):
            keys = ", ".join(key for key in self._space if key.startswith("data."))
            raise InputError(
                f"Searching {keys} changes which examples are in val, so the trials' scores could not be compared. "
                "Leave that key out of --search, or give the source a val folder of its own."
            )
        return dataset

    def _summary(self) -> Search:
        return Search(
            name=self._name,
            date=outcomes.now(),
            config=self._request.config.model_dump(mode="json"),
            flags=self._request.flags,
            space={key: str(values) for key, values in self._space.items()},
            data=os.path.basename(self._dataset.folder),
            examples=self._dataset.count("val"),
            wanted=self._wanted,
            trials=self._study.trials(),
        )

    def _publish(self) -> Search:
        """Again if the journal has moved on meanwhile, so that a slow worker leaves no stale files."""
        while True:
            summary = self._summary()
            try:
                searches.write(self._request.root, summary, self._config(summary.best) if summary.best else None)
                report.refresh(self._request.root)
            except buckets.ConflictError:  # Another worker was writing too, and either may have the newer results.
                time.sleep(random.uniform(0, POLL_SECONDS))
                continue
            if summary.trials == self._study.trials():
                return summary


class _UnfitError(InputError):
    """A trial's settings cannot be run or compared, which says nothing against the others."""


def _val_digest(dataset: Dataset) -> str:
    payloads = dataset.payloads("val") if "val" in dataset.splits else ()
    return hashlib.sha256(b"\0".join(sorted(records.decode_features(row)["id"][0] for row in payloads))).hexdigest()
