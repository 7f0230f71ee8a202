"""Chooses the folder in root/model for a recipe: a run that it can use or go on with, or else a new one."""

import contextlib
import dataclasses
import itertools
import posixpath
from typing import NamedTuple

from configs import migrations
from configs.errors import InputError
from configs.identity import differences, identity
from configs.schema import Config
from pipeline.artifacts import outcomes, places, run_definition, trials
from pipeline.artifacts.saved_run import Origins, SavedRun, checkpoint_steps
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.release.stage_cache import stage_key

FOLDER_DIGITS = 12


class Choice(NamedTuple):
    model_dir: str
    warm_start: str | None  # The run to take first weights from, if it has yet to start.
    note: str = ""  # Why a run of nearly the same recipe is not used.


class _Candidate(NamedTuple):
    folder: str
    reached: int
    wanted: int
    changes: str


def choose(root: str, config: Config, dataset: Dataset, warm_start: str | None) -> Choice:
    alike = {
        folder: saved
        for folder, saved in readable_runs(root).items()
        # Unlike trainer.task, the pipeline keeps a folder for each decay_share, and (in the origins) each model file.
        if saved.data_digest == dataset.content_digest
        and saved.config.schedule.decay_share == config.schedule.decay_share
        and not differences(saved.config, config)
    }
    warm_start, origins = _origins(config, warm_start, alike)
    name = _name(config, dataset, origins)
    candidates = [
        _Candidate(
            folder,
            steps[-1],
            run_definition.last_step(folder, saved, config, dataset),
            run_definition.describe(run_definition.changes_for(saved, config, dataset)),
        )
        for folder, saved in alike.items()
        if (steps := checkpoint_steps(folder)) and _has_origins(folder, saved, origins, config, warm_start)
    ]
    candidates = [run for run in candidates if not trials.is_trial(run.folder) or _is_usable_trial(run)]
    # A run cannot go backwards, and it takes another recipe only if no run of its kind is past the step asked for.
    usable = [run for run in candidates if not run.changes and run.reached <= run.wanted]
    if not usable and all(run.reached < run.wanted for run in candidates):
        usable = candidates
    if usable:
        folder = max(usable, key=lambda run: (run.reached == run.wanted, run.reached, _was_run(run))).folder
        if alike[folder].origins != origins:  # It was found by its name. From now on, it is known by them.
            dataclasses.replace(alike[folder], origins=origins).save(folder)
        return Choice(folder, None)
    if warm_start and not run_definition.weights_digest(warm_start):
        raise run_definition.no_warm_start(warm_start)
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    folders = (storage.join(root, places.MODEL, name) for name in names)
    folder = next(folder for folder in folders if not checkpoint_steps(folder))
    nearest = next((run for run in candidates if run.changes and run.reached >= run.wanted), None)
    note = f"No steps remain in {nearest.folder}, and {nearest.changes}. Training anew." if nearest else ""
    return Choice(folder, warm_start, note)


def _is_usable_trial(run: _Candidate) -> bool:
    """An unfinished one belongs to its search, and none goes on under another recipe."""
    return not run.changes and trials.read(run.folder).status == "finished"


def _was_run(run: _Candidate) -> bool:
    """Such a folder has its export already, which a trial of the same recipe lacks."""
    return storage.is_file(storage.join(run.folder, outcomes.Outcome.FILE))


def readable_runs(root: str) -> dict[str, SavedRun]:
    """One corrupt run must not keep a root from making others."""
    found = {}
    for folder in places.runs_in(root):
        with contextlib.suppress(InputError):
            if saved := SavedRun.find(folder):
                found[folder] = saved
    return found


def _origins(config: Config, warm_start: str | None, alike: dict[str, SavedRun]) -> tuple[str | None, Origins]:
    source = warm_start and places.find_run(warm_start)
    own = alike.get(source or "") if source != warm_start else None
    if own and own.warm_start:
        # --warm_start names this very root, whose latest run is now the one that this command began.
        origins = run_definition.origins_of(config, None, alike)
        return own.warm_start, dataclasses.replace(origins, warm_start=own.origins.warm_start)
    return source, run_definition.origins_of(config, source, alike)


def _has_origins(folder: str, saved: SavedRun, origins: Origins, config: Config, warm_start: str | None) -> bool:
    if saved.origins == origins:
        return True
    if migrations.UNKNOWN not in (saved.origins.model_file, saved.origins.warm_start):
        return False
    old_name = migrations.run_folder_name(
        config.model_dump(mode="json"), identity(config), saved.data_digest, origins.model_file, warm_start
    )
    return posixpath.basename(folder).startswith(old_name)


def _name(config: Config, dataset: Dataset, origins: Origins) -> str:
    recipe = identity(config), config.schedule.decay_share, dataclasses.asdict(origins)
    return stage_key("train", dataset.content_digest, recipe)[:FOLDER_DIGITS]
