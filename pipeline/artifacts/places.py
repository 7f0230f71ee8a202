"""Where things go when no flag says, and what a path stands for: a root will do wherever a run is wanted."""

import os
import re

from configs import migrations
from configs.errors import InputError, flag
from pipeline.artifacts import exports, saved_run, searches, trials
from pipeline.files import locks, ownership, storage
from pipeline.files.documents import Document

DATA, MODEL, SERVING, CACHE = "data", "model", "serving", "cache"
LATEST, REPORT, SERVER_CONFIG = "latest.json", "report.html", "serving.config"
# Of a dataset or a run in a root. A folder that a person named is theirs.
OWN_NAME = re.compile(rf"[0-9a-f]{{12}}(-\d+)?|{trials.FOLDER_NAME.pattern}")
_ROOT_FILES = (LATEST, REPORT, SERVER_CONFIG, "outcome.json", f"{searches.FOLDER}/")
_RUN_FILES = (
    *(f"{name}.json" for name in ("metrics", "history", "timings", "stopping", "suspects")),
    *(
        "examples.csv",
        "suspects.csv",
        "out_of_fold.npz",
        "pictures/",
        "evaluations/",
        "calibrations/",
        "backbone/",
        "kid_backbone/",
    ),
)


class _Latest(Document):
    """Names, not paths, since a root may move."""

    FILE = LATEST

    data: str = ""
    model: str = ""


def default_data_dir(config_name: str) -> str:
    return f"runs/datasets/{config_name}"


def cache_for(data_dir: str) -> str:
    """A root's datasets share one cache, and so do a default folder and its variants."""
    owner = re.sub(rf"(/{DATA}/|(?P<default>/runs/datasets/[^/]+)-)[0-9a-f]{{12}}$", r"\g<default>", data_dir)
    return storage.join(owner, CACHE)


def find_run(path: str) -> str:
    """The run that a path stands for: itself, or a root's latest. A path that is neither comes back as it is."""
    path = storage.normalize(path)
    return path if _is_run(path) else latest_run(path) or path


def find_export(path: str) -> str:
    """One SavedModel's folder: a root's served version, a run's export, a folder's highest version, or itself."""
    path = storage.normalize(path)
    if storage.is_file(storage.join(path, exports.GRAPH)):
        return path
    if saved := saved_run.SavedRun.find(path):
        folder = run_export(path, saved.config.export.checkpoint) or exports.latest(storage.join(path, "export"))
        if folder is None:
            raise InputError(f"{path} has no export yet. Run `shardline train --model_dir={path} --mode=export`.")
        return folder
    if folder := exports.latest(storage.join(path, SERVING)):
        return folder
    if latest := latest_run(path):  # Its export may be one that the gate refused, so it is not taken unasked.
        raise InputError(f"{path} serves no model: none has passed the gate. To use its latest run, name {latest}.")
    if folder := exports.latest(path):
        return folder
    raise InputError(f"{path} holds no exported model. Name a root, a run's folder or an export.")


def run_export(model_dir: str, choice: str) -> str | None:
    """A run's newest export of the checkpoint that `choice`, a value of export.checkpoint, stands for."""
    step, parent = saved_run.chosen_step(model_dir, choice), storage.join(model_dir, "export")
    folders = (storage.join(parent, str(number)) for number in reversed(exports.numbers(parent)))
    return next((folder for folder in folders if exports.describe(folder).get("step") == step), None)


def is_root(folder: str) -> bool:
    return any(storage.is_file(storage.join(folder, name)) for name in (LATEST, REPORT))


def root_of(folder: str) -> str | None:
    """The root that holds a dataset or a run, if one does."""
    root, _, part = folder.rpartition("/")[0].rpartition("/")
    return root if part in (DATA, MODEL) and root not in ("", "gs:/") and is_root(root) else None


def check_may_be_a_root(folder: str) -> None:
    """A root has a dataset, a run or a version before it has any of its top files."""
    parts = (os.path.basename(own) for part in (DATA, MODEL) for own in subfolders(storage.join(folder, part)))
    if not any(map(OWN_NAME.fullmatch, parts)):
        served = exports.latest(storage.join(folder, SERVING))
        if not (served and exports.describe(served)):
            ownership.check_unused(folder, _ROOT_FILES, "--root")


def check_may_hold_a_run(folder: str) -> None:
    if not (_is_run(folder) or storage.is_file(storage.join(folder, locks.LOCK_NAME))):
        ownership.check_unused(folder, _RUN_FILES, flag("model_dir"))


def runs_in(root: str) -> list[str]:
    return [folder for folder in subfolders(storage.join(root, MODEL)) if _is_run(folder)]


def subfolders(parent: str) -> list[str]:
    if storage.is_remote(parent):
        names = {entry.name.partition("/")[0] for entry in storage.list_files(parent) if "/" in entry.name}
    else:
        names = {item.name for item in os.scandir(parent) if item.is_dir()} if os.path.isdir(parent) else set()
    return [storage.join(parent, name) for name in sorted(names)]


def latest_run(root: str) -> str | None:
    """That of the last pipeline.run in this root, or else the one that was trained last, or else the best trial."""
    noted = noted_latest(root).get(MODEL)
    if noted and _is_run(noted):
        return noted
    return max((run for run in runs_in(root) if not trials.is_trial(run)), key=run_date, default=None) or _best(root)


def noted_latest(root: str) -> dict[str, str]:
    """The folders of the last pipeline.run, under DATA and MODEL."""
    return {part: storage.join(root, part, name) for part, name in _Latest.load(root) or () if name}


def note_latest(root: str, data_dir: str, model_dir: str) -> None:
    if noted_latest(root) != {DATA: data_dir, MODEL: model_dir}:
        _Latest(data=os.path.basename(data_dir), model=os.path.basename(model_dir)).save(root)


def run_date(model_dir: str) -> str:
    """When the run last began to train, in ISO 8601; empty if nothing says."""
    saved = saved_run.SavedRun.find(model_dir)
    return (saved and saved.trained_at) or migrations.training_date(file.name for file in storage.list_files(model_dir))


def _best(root: str) -> str | None:
    search = searches.Search.load(root)
    folder = storage.join(root, MODEL, search.best.run) if search and search.best else None
    return folder if folder and _is_run(folder) else None


def _is_run(folder: str) -> bool:
    return storage.is_file(storage.join(folder, saved_run.FILE_NAME))
