"""What a root holds: its runs, and what nothing needs any more."""

import posixpath
from typing import Any

from configs import migrations
from configs.errors import InputError
from configs.loader import flatten
from pipeline.artifacts import exports, leases, places, searches
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.saved_run import SavedRun, checkpoint_steps
from pipeline.files import content_cache, storage
from pipeline.preparation.indexing import is_edited
from pipeline.release.registry import Registry, Version
from pipeline.release.stage_cache import StageCache


def check_root(root: str) -> None:
    if not (places.is_root(root) or places.runs_in(root) or _own_folders(root, places.DATA)):
        raise InputError(f"{root} holds no runs. Check --root, or use `shardline run` first.")
    Registry(root).follow_move()


def list_runs(root: str) -> list[dict[str, Any]]:
    """Oldest first."""
    runs, versions, latest = _saved_runs(root), Registry(root).versions(), places.latest_run(root)
    values = {folder: _settings(saved) for folder, saved in runs.items()}
    keys = dict.fromkeys(key for own in values.values() for key in own)
    differing = [key for key in keys if len({repr(own.get(key)) for own in values.values()}) > 1]
    rows = []
    for folder, saved in runs.items():
        evaluation, numbers = Evaluation.load(folder), _version_numbers(folder, versions)
        metrics = evaluation.metrics if evaluation else {}
        metric = (StageCache(folder).last_result("gate") or {}).get("ranking_metric") or next(iter(metrics), None)
        row = {"run": posixpath.basename(folder), "model_dir": folder, "date": places.run_date(folder) or None}
        row |= {"config": saved.config.name, "source": saved.config.data.source}
        rows.append(
            {
                **row,
                "step": max(checkpoint_steps(folder), default=0),
                "settings": {key: values[folder][key] for key in differing if key in values[folder]},
                "metric": metric,
                "value": metrics.get(metric or ""),
                "split": evaluation and evaluation.split,
                "metrics": metrics,
                "versions": numbers,
                "served": bool(versions) and versions[-1].number in numbers,
                "latest": folder == latest,
            }
        )
    return sorted(rows, key=lambda row: row["date"] or "")


def unneeded(root: str) -> list[str]:
    """The runs and then the datasets that no version, no live job, and neither the latest run nor search needs."""
    runs, versions = _saved_runs(root), Registry(root).versions()
    datasets = _own_folders(root, places.DATA)
    candidates = [*_own_folders(root, places.MODEL), *datasets]
    needed = {places.latest_run(root) or "", *places.noted_latest(root).values(), *leases.leased(root)}
    if search := searches.Search.load(root):
        kept = [*search.with_status("unfinished"), *filter(None, [search.best])]
        needed |= {storage.join(root, places.MODEL, trial.run) for trial in kept}
        needed.add(storage.join(root, places.DATA, search.data))
    needed |= {folder for folder in candidates if folder not in needed and leases.is_locked(folder)}
    needed |= {folder for folder in runs if folder not in candidates or _version_numbers(folder, versions)}
    # By name, which holds when the root has moved or is reached by another path.
    data = {version.lineage.get("data_fingerprint", "")[:12] for version in versions}
    for folder in needed & runs.keys():
        saved = runs[folder]
        data.add(posixpath.basename(saved.data_dir))
        if saved.warm_start and not checkpoint_steps(folder):  # It has yet to take its first weights.
            needed.add(storage.join(root, places.MODEL, posixpath.basename(saved.warm_start)))
    needed |= {storage.join(root, places.DATA, name) for name in data}
    # An index.csv that the user has edited, or trains from, is theirs.
    data = {posixpath.basename(posixpath.dirname(runs[own].config.data.source or "")) for own in needed & runs.keys()}
    needed |= {own for own in datasets if posixpath.basename(own) in data or is_edited(own)}
    return [folder for folder in candidates if folder not in needed]


def unneeded_in_cache(root: str, deleted: list[str]) -> list[storage.Entry]:
    """What only the `deleted` folders made or used, or folders that are gone. A live job may need any of it."""
    kept = {*_own_folders(root, places.MODEL), *_own_folders(root, places.DATA)} - {*deleted}
    if leases.leased(root):
        return []
    return content_cache.unneeded(storage.join(root, places.CACHE), set(map(posixpath.basename, kept)))


def _saved_runs(root: str) -> dict[str, SavedRun]:
    return {folder: saved for folder in places.runs_in(root) if (saved := SavedRun.find(folder))}


def _own_folders(root: str, part: str) -> list[str]:
    folders = places.subfolders(storage.join(root, part))
    return [folder for folder in folders if places.OWN_NAME.fullmatch(posixpath.basename(folder))]


def _settings(saved: SavedRun) -> dict[str, Any]:
    values = flatten(saved.config.model_dump(mode="json", exclude={"name": True, "data": {"source"}}))
    values = {key: value for key, value in values.items() if value != {}}
    model_file = saved.origins.model_file
    files = {"data": saved.data_digest[:12], "model_file": model_file and model_file[:12]}
    return values | files | {"warm_start": saved.warm_start}


def _version_numbers(model_dir: str, versions: list[Version]) -> list[int]:
    name, digests = posixpath.basename(model_dir), {own["digest"] for own in exports.of_run(model_dir)}
    return [version.number for version in versions if migrations.came_from(version.lineage, name, digests)]
