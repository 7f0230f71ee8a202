"""What the page needs TensorFlow for: features, where a model looks, and what it predicts."""

import functools
import itertools
import posixpath
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pipeline.artifacts import exports, places, pretrained
from pipeline.files import content_cache, storage
from pipeline.formats import geometry, images, records
from pipeline.preparation import converting
from pipeline.sources.items import ChangedError, Rejection
from shardline.reviewing import pictures
from shardline.reviewing.catalog import Catalog, Item
from trainer import backbones
from trainer.evaluating.loaded_export import LoadedExport, loaded
from trainer.inputs import batches
from trainer.running import extraction
from trainer.serving.preview import preview

CACHE_NAME = "review"
AT_ONCE, THUMBNAIL_SIDE = 32, 8
HIDDEN_SHARE, HIDDEN_PLACES = 4, 7  # A quarter of each side is hidden at a time, at 7x7 places.


class Vision:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._schema, self._turn = catalog, catalog.schema, threading.Lock()
        self._config = catalog.config.with_data(background=catalog.schema.background)
        has_one_image = len(self._schema.images) == 1
        self._backbone = pretrained.names_in(self._config).get(pretrained.TRAINING) if has_one_image else None

    def features(self) -> Iterator[tuple[list[int], np.ndarray]]:
        """Rows of the catalog, and their features: first the dataset's, which training has left in the cache."""
        catalog, dataset, name = self._catalog, self._catalog.dataset, self._schema.input_field
        root, user = (
            storage.join(catalog.root, places.CACHE),
            posixpath.basename(dataset.folder) if dataset else CACHE_NAME,
        )
        embed: Callable[[str, list[str], Iterable[bytes]], Iterator[np.ndarray]] = self._without_backbone
        recipe: object = [catalog.run]
        if self._backbone:
            pretrained.for_run(self._config, catalog.run)
            weights, width = (
                pretrained.digest_for(self._config, catalog.run) or "",
                backbones.pooled_width(self._backbone),
            )
            extractors = extraction.for_siblings(self._config, self._schema, weights, root, user)
            recipe = posixpath.basename(extractors("train").cache.folder)

            def embed(split: str, keys: list[str], payloads: Iterable[bytes]) -> Iterator[np.ndarray]:
                for _, found in extractors(split).of(keys, payloads):
                    yield np.stack([np.frombuffer(own, np.float32, width) for own in found])

        stored = {item.stored: row for row, item in enumerate(catalog.items) if item.stored}
        for split in dataset.splits if dataset else ():
            assert dataset is not None
            rows = (stored.get((split, row), -1) for row in itertools.count())
            for found in embed(split, dataset.input_keys(split), dataset.payloads(split)):
                own = np.fromiter(rows, int, len(found))
                yield own[own >= 0].tolist(), found[own >= 0]

        def compute(rows: list[int]) -> list[bytes]:
            inputs = [self._stored_input(catalog.items[row]) for row in rows]
            usable = list(filter(None, inputs))
            payloads = records.encode_examples({name: usable, "id": [b""] * len(usable)}) if usable else []
            found = itertools.chain.from_iterable(embed("train", list(map(content_cache.key_of, usable)), payloads))
            return [next(found).tobytes() if own else b"" for own in inputs]

        # By content, so that the first few are from all over the folder.
        keys = {row: str(item.file.checksum) for row, item in enumerate(catalog.items) if not item.stored}
        others, cache = sorted(keys, key=keys.__getitem__), content_cache.Cache(root, CACHE_NAME, recipe, user)
        for chunk, values in cache.fill([keys[row] for row in others], others, compute, AT_ONCE):
            vectors = [np.frombuffer(own, np.float32) for own in values if own]
            yield list(itertools.compress(chunk, values)), np.array(vectors)

    def heat(self, item: Item, label: str, direction: np.ndarray | None) -> np.ndarray | None:
        """What speaks for a class, from 0 to 255, over the whole image. `direction` is the class's weights."""
        pixels, schema = pictures.upright(item, self._catalog), self._schema
        fitted = schema.images[schema.input_field].fit(pixels, schema)
        with self._turn:
            if self._backbone and self._config.model.summarizes_images and direction is not None:
                cells = self._last_map(batches.as_given(fitted[None], schema.input)).numpy()[0]
                heat = cells @ direction[-cells.shape[2] :]  # A class activation map.
            elif (
                self._export and label in self._export.schema.classes and "probabilities" in self._export.task().outputs
            ):
                heat = self._by_occlusion(fitted, self._export.schema.classes.index(label))
            else:
                return None
        heat = np.clip((heat - np.median(heat)) / (np.quantile(heat, 0.97) - np.median(heat) + 1e-9), 0, 1)
        whole = np.zeros_like(geometry.shrink(pixels[..., :1], 256, "nearest"), np.uint8)
        seen = geometry.crop(whole, fitted.shape, schema.fit)
        seen[:] = geometry.resize(images.to_8_bits(heat[..., None]), seen.shape)
        return whole

    def present(self, item: Item) -> dict[str, Any]:
        """As the try-it page does."""
        if self._export is None:
            return {}
        with self._turn:
            pixels = geometry.shrink(pictures.upright(item, self._catalog), max(800, *self._schema.frame))
            return preview(self._export, images.encode_quickly(pixels), legends=False)

    @functools.cached_property
    def _export(self) -> LoadedExport | None:
        if folder := self._catalog.run and exports.latest(storage.join(self._catalog.run, "export")):
            with loaded(folder) as export:
                return export
        return None

    @functools.cached_property
    def _last_map(self) -> Any:
        return backbones.load(str(self._backbone), self._schema.input.shape, maps=-1)

    def _log_probabilities(self, batch: np.ndarray) -> np.ndarray:
        outputs = self._export.serve(batch) if self._export and self._catalog.suggests else {}
        return np.asarray(np.log(outputs.get("probabilities", np.ones((len(batch), 1), np.float32)).clip(1e-30)))

    def _by_occlusion(self, fitted: np.ndarray, label: int) -> np.ndarray:
        """How far the class's log-odds fall where a part is hidden."""
        sides = [max(1, side // HIDDEN_SHARE) for side in fitted.shape[:2]]
        starts = [np.linspace(0, fitted.shape[axis] - sides[axis], HIDDEN_PLACES).astype(int) for axis in (0, 1)]
        heat = []
        for top in starts[0]:
            batch = np.stack([fitted] * HIDDEN_PLACES)
            for own, left in zip(batch, starts[1], strict=True):
                own[top : top + sides[0], left : left + sides[1]] = fitted.mean(axis=(0, 1))
            logs = self._log_probabilities(batch)
            heat.append(np.delete(logs, label, 1).max(axis=1) * self._catalog.task.has_one_class - logs[:, label])
        return np.array(heat)

    def _without_backbone(self, split: str, keys: list[str], payloads: Iterable[bytes]) -> Iterator[np.ndarray]:
        """A thumbnail, and what a classifier makes of the image."""
        field, remaining = self._schema.input, iter(payloads)
        while chunk := list(itertools.islice(remaining, 4 * AT_ONCE)):
            stored = (records.decode_features(own)[self._schema.input_field] for own in chunk)
            batch = np.stack([field.decode(own, self._schema) for own in stored])
            small = np.stack([geometry.resize(own, (THUMBNAIL_SIDE,) * 2).ravel() for own in batch]) / field.white
            yield np.hstack([1 + small, np.exp(self._log_probabilities(batch) / 4) * 4], dtype=np.float32)

    def _stored_input(self, item: Item) -> bytes:
        """What a record would hold of it. Empty if it cannot be read."""
        schema = self._schema
        try:
            if not self._backbone:
                fitted = schema.images[schema.input_field].fit(pictures.upright(item, self._catalog), schema)
                return fitted.tobytes() if schema.storage == "raw" else images.encode_quickly(fitted)
            found = converting.convert(item.example._replace(files=(item.file,)), self._catalog.task, self._config)
            return b"" if isinstance(found, Rejection) else found[0] or item.file.read()
        except (ChangedError, pictures.UnshownError):
            return b""
