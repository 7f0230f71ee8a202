"""Makes a dataset from a source: decode, split, write the shards, and write the manifest last."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from configs.errors import CommandError, InputError, flag
from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts import places, pretrained
from pipeline.console.command import check_not_stopped, log
from pipeline.dataset import FORMAT_VERSION, MANIFEST, Dataset
from pipeline.files import content_cache, locks, ownership, storage
from pipeline.files.content_cache import Cache
from pipeline.formats import decoding
from pipeline.formats.tiling import Tiling
from pipeline.machines.tpus import Tpu
from pipeline.preparation import (
    embedding,
    indexing,
    loading,
    manifest,
    one_class,
    placing,
    sharding,
    siblings,
    splitting,
    summary,
    viewing,
)
from pipeline.preparation.loading import Loaded
from pipeline.preparation.workers import Workers
from pipeline.sources import correcting, corrections, download, index
from pipeline.sources.items import Contents
from pipeline.sources.reading import read_contents
from pipeline.sources.source import Source, locate

# Raise this when the same source and settings should give other bytes.
STAGE_VERSION = 7
_OWN_FOLDER = re.compile(r"(shards|\.work)-[0-9a-f]{12}(?=/)")


def fingerprint(source: Source, config: Config, beam_options: Any = None) -> str:
    parts = [STAGE_VERSION, source.digest, config.data.model_dump(mode="json", exclude={"source"})]
    parts += [method := embedding.method(config, is_beam_job=bool(beam_options)), bool(config.model.fold_count)]
    parts += filter(None, [config.model.tile_side])
    if method == "features":
        parts += [pretrained.names_in(config)[pretrained.TRAINING], embedding.recipe(config)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def prepare(
    config: Config, data_dir: str, *, source: Source | None = None, beam_options: Any = None, tpu: Tpu | None = None
) -> Dataset:
    """Returns the dataset in `data_dir`, making it first unless it is already this source's."""
    data_dir = storage.normalize(data_dir)
    source = source or locate(config, outputs=(data_dir,))
    wanted = fingerprint(source, config, beam_options)
    if dataset := _up_to_date(data_dir, wanted):
        log.info("The dataset in %s is up to date.", data_dir)
    else:
        if source.name == storage.join(data_dir, index.NAME):
            raise InputError(f"{source.name} is the source, and would be replaced. Choose another {flag('data_dir')}.")
        storage.check_writable(data_dir)
        if not any(storage.is_file(storage.join(data_dir, name)) for name in (MANIFEST, locks.LOCK_NAME)):
            ownership.check_unused(data_dir, [summary.PREVIEW, summary.SIBLINGS, index.NAME], flag("data_dir"))
        with _removed_if_left_empty(data_dir), locks.own_folder(data_dir, wait=True) as check_owner:
            dataset = _up_to_date(data_dir, wanted)
            if dataset is None:
                if indexing.is_edited(data_dir):
                    ownership.refuse(storage.join(data_dir, index.NAME), flag("data_dir"))
                log.info("Preparing %s in %s", source.name, data_dir)
                try:
                    dataset = _build(config, source, data_dir, wanted, beam_options, tpu)
                    check_not_stopped()
                    check_owner()
                    if table := dataset.manifest.pop("index"):
                        summary.draw(dataset)
                        indexing.publish(table, data_dir)
                    if source.corrections.rows:
                        storage.write_bytes(storage.join(data_dir, corrections.NAME), source.corrections.to_csv())
                    storage.write_json(storage.join(data_dir, MANIFEST), dataset.manifest)
                finally:
                    with contextlib.suppress(CommandError):
                        check_owner()
                        _remove_unlisted(data_dir)
    summary.print_summary(dataset, source)
    return dataset


def _up_to_date(data_dir: str, wanted: str) -> Dataset | None:
    dataset = Dataset.find(data_dir)
    if dataset is None or dataset.manifest.get("fingerprint") != wanted:
        return None
    if dataset.schema.holds_images and not storage.is_file(storage.join(data_dir, index.NAME)):
        return None
    if decoding.has_heic() and any(item["reason"] == decoding.NEEDS_HEIC for item in dataset.manifest["rejected"]):
        return None
    try:
        dataset.verify(max_read_bytes=0)
    except InputError:
        log.warning("The dataset in %s is corrupt, so it is prepared again.", data_dir)
        return None
    return dataset


def _build(config: Config, source: Source, data_dir: str, wanted: str, beam_options: Any, tpu: Tpu | None) -> Dataset:
    shared = storage.join(data_dir, f".work-{uuid.uuid4().hex[:12]}")
    with storage.scratch_folder(shared) as scratch:
        workers = Workers(beam_options, scratch, shared, "--data_dir", tpu)
        contents = read_contents(source, config, scratch)
        if contents.unlabelled and not (contents.examples or contents.blocks or contents.rejected):
            raise InputError(f"No image in {source.name} has a label. Give them some with `shardline review`.")
        manifest.check_losses(contents.rejected, len(contents.examples), config)
        _check_public_counts(source, contents)
        may_enlarge = config.data.keep_aspect and isinstance(config.data.size, int)
        job = viewing.fitted_to(contents.examples, config), source, contents, data_dir, wanted, workers, may_enlarge
        try:
            described = _write(*job)
        except content_cache.LostError:  # The cache has dropped what was corrupt, so that is decoded again.
            if not contents.examples:
                raise
            described = _write(*job)
        source.check_at_rest(contents)
    origin = {"format_version": FORMAT_VERSION, "fingerprint": wanted, "synthetic": source.is_synthetic}
    if source.corrections.rows:
        described["corrections"]["sha256"] = hashlib.sha256(source.corrections.to_csv()).hexdigest()
    return Dataset(data_dir, origin | described)


def _write(
    config: Config, source: Source, contents: Contents, data_dir: str, wanted: str, workers: Workers, may_enlarge: bool
) -> dict[str, Any]:
    """Writes the shards, and returns most of the manifest, with the content of the index."""
    data, task_type = config.data, tasks.of_kind(config.data.kind, contents.truth)
    task = task_type(task_type.schema_for(data, contents.classes, contents.colours), {})
    recipe = loading.CACHE_NAME, loading.recipe(task, config, STAGE_VERSION), wanted[:12]
    if contents.examples:
        splitting.check_has_train({example.split for example in contents.examples})  # Refuses before the work.
        cache = Cache(places.cache_for(data_dir), *recipe)
        loaded = loading.load_files(contents.examples, task, config, cache, workers)
    else:
        is_published = data.val_split == "hash" and data.storage == "raw"
        loaded = loading.load_arrays(contents, task, Cache(workers.folder, *recipe), wants_thumbnails=not is_published)
        if source.corrections.rows:
            rows = {example.id: row for row, example in enumerate(loaded.examples)}
            contents = correcting.apply(dataclasses.replace(contents, examples=loaded.examples), source, data)
            table = content_cache.take(loaded.table, [rows[example.id] for example in contents.examples])
            loaded = loaded._replace(examples=contents.examples, table=table)
            task_type = tasks.of_kind(data.kind, contents.truth)
            task = task_type(task_type.schema_for(data, contents.classes), {})
    loaded, placing_notes = placing.place(loaded, data) if task.truth == "boxes" else (loaded, [])
    manifest.check_losses(contents.rejected + loaded.rejected, len(loaded.examples), config)
    splitting.check_has_train({example.split for example in loaded.examples})
    manifest.check_classes(contents, loaded, config)
    labels = [own.marks.rows if own.marks else own.value or own.classes for own in loaded.examples]
    annotations = task.annotate(labels, loaded.extras(), data)
    if size := may_enlarge and viewing.enlarged(task, annotations.object_side, loaded.table["sizes"][:, 0], config):
        log.info("The objects are small, so the model will see the images at %dx%d.", *size[::-1])
        return _write(config.with_data(size=size), source, contents, data_dir, wanted, workers, False)
    annotations.notes = [*placing_notes, *annotations.notes, *viewing.lost_objects(task, annotations.object_side)]
    schema = task_type.schema_for(data, annotations.classes, annotations.colours)
    fields = {**schema.fields, **annotations.fields}
    schema = dataclasses.replace(schema, fields=fields, units=annotations.units, class_ids=contents.class_ids)
    if loaded.table["is_deep"].any():
        ranges = loaded.table["levels"][[example.split == "train" for example in loaded.examples]]
        schema = schema.at_depth("uint16", viewing.levels(ranges, schema, data))
    task, method = task_type(schema, {}), embedding.method(config, is_beam_job=workers.has_options)

    def write_some(rows: np.ndarray, ids: list[str], folder: str, per_shard: int) -> Dataset:
        examples = [loaded.examples[row]._replace(id=name) for row, name in zip(rows, ids, strict=True)]
        some = Loaded(examples, content_cache.take(loaded.table, rows), [], is_large=False)
        given = splitting.Assignment(np.array([example.split for example in examples]), [""] * len(rows), {})
        splits = sharding.write(
            some, given, [annotations.values[row] for row in rows], task, data, folder, workers, per_shard
        )
        return Dataset(folder.rpartition("/")[0], {"schema": schema.to_json(), "splits": splits})

    def embedder() -> embedding.Embedder:
        pixels, root = [recipe[1], schema.input.dtype, schema.levels], places.cache_for(data_dir)
        return embedding.Embedder(config, loaded.table["digest"], pixels, root, wanted[:12], workers, write_some)

    def likeness(rows: np.ndarray) -> siblings.Likeness:
        if method == "pixels":
            return siblings.of_thumbnails(loaded.table["thumbnail"][rows])
        return siblings.of_features(embedder().for_siblings(rows))

    finder = None if method == "none" else splitting.SiblingFinder(method, likeness)
    if task.learns_first_class:
        loaded, assigned = one_class.assign(
            loaded, annotations, config, finder, lambda made: loading.load_files(made, task, config, cache, workers)
        )
    else:
        assigned = splitting.assign(
            loaded.examples, loaded.table, annotations.strata, contents.labels_of, config, finder
        )
    model = config.model
    are_known = model.summarizes_images and method == "features"
    if (
        workers.has_options
        and model.has_frozen_features
        and not (are_known or Tiling.of(schema.frame, model.tile_side))
    ):
        embedder().for_training()  # Otherwise the trainer computes them, on its own devices.
    folder = storage.join(data_dir, f"shards-{wanted[:12]}")
    return {
        "index": schema.holds_images and indexing.compose(source, loaded.examples, assigned, task, folder),
        "settings": data.model_dump(mode="json", exclude={"source"}),
        "splits": sharding.write(loaded, assigned, annotations.values, task, data, folder, workers),
        **manifest.describe(schema, contents, loaded, annotations, assigned),
    }


def _check_public_counts(source: Source, contents: Contents) -> None:
    expected = download.PUBLIC[source.name].counts if source.name in download.PUBLIC else None
    found = dict(collections.Counter(example.split for example in contents.examples))
    if expected and found != expected:
        raise InputError(
            f"The download holds {found} examples, not {expected}. "
            f"Delete {source.files[0].path} and run again, or pass your own copy with --source=PATH."
        )


def _remove_unlisted(data_dir: str) -> None:
    """Removes our work folders, killed jobs' too, and the shard folders that the manifest doesn't name."""
    dataset = Dataset.find(data_dir)
    names = [entry.name for entry in storage.list_files(data_dir)]
    if not storage.is_remote(data_dir):
        names += [f"{name}/" for name in os.listdir(data_dir)]
    for name in {match[0] for match in map(_OWN_FOLDER.match, names) if match}:
        folder = storage.join(data_dir, name)
        if dataset is None or not dataset.shards("train")[0].path.startswith(f"{folder}/"):
            storage.remove_tree(folder)
    # No `clean` looks after a cache outside a root, so it keeps only the images that the dataset holds.
    cache = storage.join(data_dir, places.CACHE)
    for entry in content_cache.unneeded(cache, [dataset.manifest["fingerprint"][:12]]) if dataset else ():
        if entry.name.startswith(loading.CACHE_NAME):
            storage.remove(storage.join(cache, entry.name))


@contextlib.contextmanager
def _removed_if_left_empty(data_dir: str) -> Iterator[None]:
    is_new = not os.path.exists(os.path.join(data_dir, places.CACHE))
    try:
        yield
    except InputError:
        if os.path.isdir(data_dir) and {*os.listdir(data_dir)} <= {locks.LOCK_NAME, *([places.CACHE] * is_new)}:
            storage.remove_tree(data_dir)
        raise
