"""Reads masks, and scores predicted ones."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from configs.schema import Config, Data
from pipeline.artifacts.metric_text import Meaning, share
from pipeline.fields import Field, Image, Mask
from pipeline.formats import geometry, images, masks
from pipeline.formats.cells import as_text
from pipeline.formats.masks import IGNORED
from pipeline.statistics import sketches
from pipeline.statistics.differences import Series
from pipeline.tasks.base import Annotations, Arrays, Baseline, Batches, Presentation, Task
from pipeline.tasks.classification.operating_point import by_number, of_counts
from pipeline.tasks.segmentation import mask_classes, metrics, objects, reading, settings

LARGE = 2**20  # In pixels.
LEAST_IOU = 0.01  # A few stray pixels find nothing.


class Segmentation(Task):
    kind, job, truth, truth_type = "masks", "Gives every pixel of an image a class", "mask", Mask
    preset, predicts_classes, keeps_shape, object_sides = "masks", True, True, (3, 2)
    operating_advice = "To miss fewer objects of a class, set operating_point.least_recall for it."
    layouts, record_key = ("two_folders", "marked_names", "outlines", "tfrecords"), "image/segmentation/class/encoded"
    models = {"masks": settings.Masks, "masks_finetune": settings.MasksFinetune}
    metrics = {
        "foreground_iou": share("Intersection over union of the predicted and the true foreground."),
        "wrongly_passed": Meaning(False, "The share of images with an object in which none is predicted.", 0, 1),
        "wrongly_flagged": Meaning(False, "The share of images with no object in which one is predicted.", 0, 1),
        "miou": share("Intersection over union of predicted and true pixels, averaged over classes."),
        "iou": share("Intersection over union of predicted and true pixels."),
        "dice": share("Twice the intersection of predicted and true pixels over their sum."),
        "pixel_accuracy": share("The share of pixels that got the right class."),
        "wrong_pixels": Meaning(False, "How many pixels of an image got the wrong class, at the model's size."),
    }

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        return {"image": Image(data.image_shape, "uint8"), "mask": Mask((*data.height_width, 1), "uint8")}

    def read_truth(
        self, content: bytes, name: str, image: images.Picture, legend: masks.Legend, config: Config
    ) -> tuple[bytes, Any]:
        """The classes depend on all the other masks, so a pixel is stored as its rank among this mask's values."""
        mask, schema = masks.read(content, name=name, max_megapixels=config.limits.max_megapixels), self.schema
        mask, names = reading.turned(mask, name, image, config.data.mask_frame), list[str]()
        mask, names = reading.named(mask, name, legend) if legend else (mask, names)
        found = mask_classes.found_in(mask)
        known = np.array(sorted(found.values)[: IGNORED + 1])  # More than these end the job in any case.
        # So that both are cropped alike.
        aligned = geometry.resize(mask.values[..., None], image.pixels.shape, "nearest")
        fitted = geometry.fit(aligned, schema.shapes["mask"], "nearest", schema.fit)
        ranks = np.searchsorted(known, fitted).clip(max=len(known) - 1).astype(np.uint8)
        facts: dict[str, Any] = {
            "found": found.to_json(),
            "pixels": np.bincount(ranks.ravel(), minlength=len(known)).tolist(),
        }
        if side := objects.thickness(mask.values):
            seen = geometry.crop(mask.values, fitted.shape, schema.fit)
            facts["side"] = side * min(fitted.shape[axis] / seen.shape[axis] for axis in (0, 1))
        facts |= {"names": names} if legend else {"edges": reading.edges(mask, found.values)}
        return self._stored(ranks), facts | {"size": mask.values.shape, "notes": mask.notes}

    def annotate(
        self, labels: Sequence[tuple[int, ...]], facts: Sequence[Mapping[str, Any]], data: Data
    ) -> Annotations:
        if "names" in facts[0]:  # Then the source has named the classes.
            chosen = mask_classes.Classes(self.schema.classes, {}, None, "")
            places = {name: number for number, name in enumerate(chosen.names)}
            numbers = [bytes(places.get(name, IGNORED) for name in own["names"]) for own in facts]
        else:
            values = [own["found"]["values"] for own in facts]
            found = functools.reduce(operator.or_, (mask_classes.Found.from_json(own["found"]) for own in facts))
            cut = mask_classes.binary_cut(values, [own["edges"] for own in facts], data.ignore_label)
            chosen = mask_classes.choose(found, names=data.classes, ignore_label=data.ignore_label, cut=cut)
            if not data.classes and len(chosen.names) > 2:
                mask_classes.check_not_instances(values)
            numbers = [bytes(map(chosen.numbers.__getitem__, own)) for own in values]
        strata = [tuple(sorted(set(own) - {IGNORED})) for own in numbers]

        def statistics(splits: np.ndarray) -> dict[str, Any]:
            totals = {split: np.zeros(IGNORED + 1) for split in sorted(set(splits.tolist()) - {""})}
            for split, own, counted in zip(splits, numbers, facts, strict=True):
                if split:
                    totals[split] += np.bincount(list(own), counted["pixels"], IGNORED + 1)
            shares = {split: own / max(1, own[:IGNORED].sum()) for split, own in totals.items()}
            return {
                "pixel_shares": {split: dict(zip(chosen.names, own, strict=False)) for split, own in shares.items()},
                "ignored_share": {split: own[IGNORED] / own.sum() for split, own in totals.items()},
            }

        colours = chosen.colours or self.schema.colours
        annotations = Annotations(chosen.names, strata, numbers, colours, chosen.reading, chosen.warnings, statistics)
        if sides := [own["side"] for own in facts if "side" in own]:
            annotations.object_side = float(np.quantile(sides, 0.25))
        return annotations

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        def numbered(content: bytes, numbers: bytes) -> bytes:
            if numbers == bytes(range(len(numbers))):
                return content
            ranks = np.frombuffer(content, np.uint8) if self.schema.storage == "raw" else images.decode(content)
            return self._stored(np.frombuffer(numbers, np.uint8)[ranks])

        return stored | {"mask": list(map(numbered, stored["mask"], values))}

    def fits_outputs(self) -> bool:
        return bool(self._predicted)

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        overall = self._pixel_counts(split()).sum(axis=(0, 1)).argmax()
        placed = self._pixel_counts(train_sample()).argmax(axis=2)[..., None]
        return {
            "the majority class": dict.fromkeys(self._predicted, np.full_like(placed, overall)),
            "the majority class at each pixel": dict.fromkeys(self._predicted, placed),
        }

    def keep(self, batch: Arrays) -> Arrays:
        predicted, classes = self.predicted(batch, self._predicted[0]), self.schema.classes
        kept = metrics.IoU(classes).keep(batch | {"output": predicted})
        pairs = zip(batch["mask"][..., 0], predicted[..., 0], strict=True)
        kept["objects"] = np.stack([objects.tally(*own, self._counted, len(classes)) for own in pairs])
        if predicted[0].size > LARGE:  # So that the gallery need not predict its tiles again.
            kept[self._predicted[0]] = np.stack([geometry.shrink(own, 320, "nearest") for own in np.uint8(predicted)])
        return kept

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return (
            dict(zip(objects.KINDS, kept["objects"][row].sum(axis=1).tolist(), strict=True))
            if self._has_objects
            else {}
        )

    def findings(self, kept: Arrays, groups: np.ndarray | None, config: Config) -> dict[str, Any]:
        classes, (found, missed, false), targets = self.schema.classes, np.moveaxis(kept["objects"], 1, 0), []
        for label, recall in by_number(config.operating_point, classes).items():
            share = false[:, label].sum() / max(1, (found + false)[:, label].sum())
            counts = found[:, label], (found + missed)[:, label]
            targets.append(
                of_counts(f"recall of {classes[label]}", recall, *counts, groups, "of its objects are false", share)
            )
        totals = zip(objects.KINDS, kept["objects"].sum(axis=0).tolist(), strict=True)
        tallies = {kind: {classes[n]: own[n] for n in self._counted} for kind, own in totals if self._has_objects}
        return {"objects": tallies, "targets": targets}

    def present(self, outputs: Mapping[str, Any]) -> Presentation:
        """A row for each class, with its pixels and its connected regions."""
        name, others = self._predicted[0], self.plain_cells(outputs)
        mask, rows = outputs[name][..., 0], []
        areas = sum(np.bincount(line.clip(0), minlength=IGNORED + 1) for line in mask)
        for label, (title, area) in enumerate(zip(self.schema.classes, np.asarray(areas).tolist(), strict=False)):
            cells = (
                as_text(title),
                str(area),
                f"{area / mask.size:.6g}",
                str(area and objects.regions(mask == label)[1]),
            )
            rows.append([*zip(("class", "area", "share", "count"), cells, strict=True), *others])
        return Presentation("", [], rows)

    def sketch(self, batch: Arrays) -> Arrays:
        sides = {"predicted": self.predicted(batch, self._predicted[0]), "truth": batch["mask"]}
        return {name: sketches.of_masks(own, len(self.schema.classes)) for name, own in sides.items()}

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(sketches["predicted"], sketches["truth"])]

    def missed_classes(self, kept: Arrays) -> dict[str, int]:
        found = metrics.scores(kept["tallies"].sum(axis=0, dtype=np.int64), self.schema.classes)
        holding = zip(self.schema.classes, (kept["tallies"][:, 1] > 0).sum(axis=0).tolist(), strict=True)
        return {name: count for name, count in holding if count and found[f"iou/{name}"] <= LEAST_IOU}

    def keep_shared(self, batch: Arrays, shared: np.ndarray) -> Arrays:
        tallies = metrics.tallies(batch["mask"], self.predicted(batch, self._predicted[0]), shared)
        return {"counts": tallies.any(axis=(1, 2)), "tallies": tallies}

    def shared_series(self, kept: Arrays) -> dict[str, tuple[str, Series]]:
        def of(rows: np.ndarray) -> float:
            return float(metrics.scores(kept["tallies"][rows].sum(axis=0, dtype=np.int64))["miou"])

        return {"shared": ("miou", Series(of, width=kept["tallies"][0].size))}

    @property
    def _predicted(self) -> list[str]:
        return self.outputs_like(Mask, self.schema.shapes["mask"])

    @property
    def _has_objects(self) -> bool:
        """A scene with no background, such as a street, is regions and not things."""
        return objects.background(self.schema.classes) is not None

    @property
    def _counted(self) -> list[int]:
        """The classes whose objects are counted."""
        background = objects.background(self.schema.classes)
        return [label for label in range(len(self.schema.classes)) if label != background]

    def _stored(self, numbers: np.ndarray) -> bytes:
        return numbers.tobytes() if self.schema.storage == "raw" else masks.encode(numbers)

    def _pixel_counts(self, batches: Iterable[Arrays]) -> np.ndarray:
        """[height, width, class], without the ignored pixels."""
        (height, width, _), classes = self.schema.shapes["mask"], len(self.schema.classes)
        counts, pixels = np.zeros((height * width, classes + 1), np.int32), np.arange(height * width)
        for mask in (mask for batch in batches for mask in batch["mask"]):
            counts[pixels, np.minimum(mask.ravel(), classes)] += 1
        return counts[:, :classes].reshape(height, width, classes)
