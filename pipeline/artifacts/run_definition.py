"""What a run is, for pipeline.run and trainer.task alike.

Two commands mean one run when they agree in the config's Fixed keys, the data's content and the `Origins`. While
steps remain, a run may go on under other Adjustable keys; `changes_for` lists them, and run.json keeps the list.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from configs import identity
from configs.errors import InputError
from configs.migrations import UNKNOWN
from configs.schema import Config
from configs.user_code import model_file_digest
from pipeline.artifacts import pretrained, stopping
from pipeline.artifacts.saved_run import Origins, SavedRun, chosen_step
from pipeline.artifacts.stage_versions import STAGE_VERSIONS
from pipeline.dataset import Dataset
from pipeline.files import storage

MODEL_FILE_KEY = "the model's file"
SHOWN_DIGITS = 12


def origins_of(config: Config, warm_start: str | None, known: Mapping[str, SavedRun]) -> Origins:
    """`known` has runs by folder. They answer for weights that are out of reach now, such as a hub's."""
    weights = warm_start and (weights_digest(warm_start) or _remembered_weights(warm_start, known))
    return Origins(model_file_digest(config), weights, _pretrained(config, known), STAGE_VERSIONS["train"])


def weights_digest(model_dir: str) -> str | None:
    """Of the checkpoint that a warm start from this run takes, if it has one."""
    saved = SavedRun.find(model_dir)
    step = saved and chosen_step(model_dir, saved.config.export.checkpoint)
    if step is None:
        return None
    path, hint = storage.join(model_dir, f"model.ckpt-{step}.json"), "Delete it, to use the checkpoint before it."
    manifest = storage.read_json(path, newest_version=1, hint=hint) or {}
    return manifest.get("sha256", {}).get("data-00000-of-00001")


def no_warm_start(folder: str) -> InputError:
    return InputError(f"--warm_start={folder} holds no checkpoint. Pass a root, or the folder of a trained run.")


def other_origins(
    saved: SavedRun, model_dir: str, config: Config, warm_start: str | None, *, trains: bool
) -> list[str]:
    """Why a command that would go on with `saved` means other first weights. `warm_start` is what it names."""
    found: list[str] = []
    if not trains and _backbone_name(config) == _backbone_name(saved.config):
        return found  # The run has its own copy of the backbone.
    first_weights = saved.origins.warm_start
    if warm_start and not saved.warm_start:
        found.append("it had no warm start")
    elif warm_start and first_weights != UNKNOWN and weights_digest(warm_start) not in (None, first_weights):
        found.append(f"it started from other weights than {warm_start} holds now")
    if _pretrained(config, {model_dir: saved}) != saved.origins.pretrained:
        found.append(f"it started from other pretrained weights than {identity.BACKBONE_KEY} names here")
    return found


def changes_for(saved: SavedRun, config: Config, dataset: Dataset) -> dict[str, tuple[Any, Any]]:
    """What `config` would change in a run that goes on: (before, after) by key."""
    found = identity.adjustments(saved.config, config, dataset.count("train"), saved.batch_size)
    return found | file_edit(saved, config)


def file_edit(saved: SavedRun, config: Config) -> dict[str, tuple[Any, Any]]:
    before, after = saved.origins.model_file, model_file_digest(config)
    if not before or not after or before in (after, UNKNOWN):
        return {}
    return {MODEL_FILE_KEY: (before[:SHOWN_DIGITS], after[:SHOWN_DIGITS])}


def describe(changes: Mapping[str, tuple[Any, Any]]) -> str:
    return "; ".join(
        f"{key} was edited" if key == MODEL_FILE_KEY else f"{key} was {before} and is now {after}"
        for key, (before, after) in changes.items()
    )


def with_changes(saved: SavedRun, changes: Mapping[str, tuple[Any, Any]], step: int) -> SavedRun:
    """Adds to the run's record. A change that was made and undone with no step between leaves no trace."""
    pending = {row["key"]: (row["before"], row["after"]) for row in saved.changes if row["step"] >= step}
    for key, (before, after) in changes.items():
        pending[key] = (pending.get(key, (before,))[0], after)
    rows = [
        {"step": step, "key": key, "before": old, "after": new} for key, (old, new) in pending.items() if old != new
    ]
    return dataclasses.replace(saved, changes=(*(row for row in saved.changes if row["step"] < step), *rows))


def last_step(model_dir: str, saved: SavedRun, config: Config, dataset: Dataset) -> int:
    """The step at which the run is finished under `config`: the one asked for, unless it has ended before."""
    asked = config.train.steps or config.schedule.length(dataset.count("train"), saved.batch_size)
    return min(asked, stopping.ended_at(model_dir, config) or asked)


def _remembered_weights(warm_start: str, known: Mapping[str, SavedRun]) -> str:
    runs = [saved for saved in known.values() if f"{saved.warm_start}/".startswith(f"{warm_start}/")]  # Or its root.
    if not runs:
        raise no_warm_start(warm_start)
    latest = max(runs, key=lambda saved: saved.trained_at or "")
    return latest.origins.warm_start or UNKNOWN


def _pretrained(config: Config, known: Mapping[str, SavedRun]) -> str | None:
    """A folder may hold other weights by now. A name on the hub is taken at its word, so that the hub is not needed."""
    name = _backbone_name(config)
    if name and not (
        pretrained.own_folder(name) or (storage.is_remote(name) and storage.list_files(name, recursive=False))
    ):
        for saved in sorted(known.values(), key=lambda saved: saved.trained_at or "", reverse=True):
            if _backbone_name(saved.config) == name:
                return saved.origins.pretrained
    return pretrained.digest_for(config)


def _backbone_name(config: Config) -> str | None:
    return getattr(config.model, "backbone", None)
