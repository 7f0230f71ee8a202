"""Stores boxes, and scores and presents a detector's."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from configs.schema import Config, Data
from pipeline.artifacts.evaluations import ConfusedPair, Doubt, Evaluation
from pipeline.artifacts.metric_text import Meaning, share
from pipeline.fields import Boxes, Field, Image, Size
from pipeline.files import content_cache
from pipeline.formats import boxes, geometry
from pipeline.formats.cells import as_text
from pipeline.schema import Schema
from pipeline.statistics import sketches
from pipeline.statistics.differences import Series
from pipeline.tasks.base import Annotations, Arrays, Bar, Baseline, Batches, Presentation, Suspect, Task
from pipeline.tasks.detection import edits, errors, metrics, settings, thresholds

LEAST_CAPACITY = 25
SKETCH_CELLS, BASELINE_BOXES, MOST_LABELLED, SHOWN_SIDE = 16, 1000, 40, 480
USELESS, POOR = 0.15, 0.5  # As F1.


class Detection(Task):
    kind, job, truth, truth_type = "boxes", "Finds the objects in an image", "boxes", Boxes
    preset, layouts, fits = "detection", ("boxes",), ("pad", "stretch")
    predicts_classes = keeps_shape = finds_suspects = doubts_train = True
    object_sides, preview_side, columns = (32, 12), 256, ("class", "score", *boxes.CORNERS)
    listed = ("boxes", "scores", "class_id", "class_name")
    operating_advice = "To move it, set operating_point.least_recall for a class, or operating_point.least_precision."
    models = {"detection": settings.Detection, "detection_finetune": settings.DetectionFinetune}
    metrics = {
        "map": share("COCO's mean average precision, over classes and over IoUs from 0.5 to 0.95."),
        "map50": share("Mean average precision at an IoU of 0.5: how well objects are found, if only roughly placed."),
        "box_precision": share("The share of the boxes above the threshold that are right, at an IoU of 0.5."),
        "box_recall": share("The share of the objects that are found at the threshold, at an IoU of 0.5."),
        "count_error": Meaning(False, "By how many the boxes above the threshold differ from an image's objects."),
    }

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        truth = Boxes((LEAST_CAPACITY, 6), frame=data.height_width)
        return {"image": Image(data.image_shape, "uint8"), "size": Size((2,)), "boxes": truth}

    def arrange(
        self, images: list[np.ndarray], last_file: bytes, data: Data
    ) -> tuple[list[np.ndarray], dict[str, Any]]:
        return images, {"size": images[0].shape[:2]}

    def annotate(
        self, labels: Sequence[tuple[Any, ...]], facts: Sequence[Mapping[str, Any]], data: Data
    ) -> Annotations:
        """`labels` hold each image's rows, in its upright pixels."""
        schema, values = self.schema, []
        for rows, size in zip(labels, (own["size"] for own in facts), strict=True):
            filled = geometry.filled(size, schema.frame, schema.fit)
            values.append((size, boxes.scaled(np.reshape(rows, (-1, 6)), size, filled)))
        real = [own[own[:, boxes.STATE] == boxes.REAL] for _, own in values]
        counts = np.array([np.bincount(own[:, boxes.CLASS].astype(int), minlength=len(schema.classes)) for own in real])

        def statistics(splits: np.ndarray) -> dict[str, Any]:
            sums = {
                split: counts[splits == split].sum(axis=0).tolist() for split in sorted(set(splits.tolist()) - {""})
            }
            return {"box_counts": {split: dict(zip(schema.classes, own, strict=True)) for split, own in sums.items()}}

        capacity = LEAST_CAPACITY * 2 ** math.ceil(math.log2(max(LEAST_CAPACITY, *map(len, labels)) / LEAST_CAPACITY))
        strata, sides = [tuple(np.flatnonzero(own).tolist()) for own in counts], boxes.areas(np.vstack(real)) ** 0.5
        found = Annotations(schema.classes, strata, values, statistics=statistics)
        found.fields = {"boxes": Boxes((capacity, 6), frame=schema.frame)}
        found.object_side = float(np.quantile(sides, 0.25)) if len(sides) else math.inf
        return found

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        sizes = [tuple(map(float, size)) for size, _ in values]
        return stored | {"size": sizes, "boxes": [self.schema.fields["boxes"].encode(own) for _, own in values]}

    def fits_outputs(self) -> bool:
        return {"boxes", "scores", "class_id", "count"} <= self.outputs.keys()

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        each = (own[own[:, boxes.STATE] == boxes.REAL] for batch in train_sample() for own in batch["boxes"])
        sample, slots = list(itertools.islice(each, BASELINE_BOXES)), self.outputs["scores"].shape[0]
        rows = np.vstack(sample)[:BASELINE_BOXES]
        is_alike = (boxes.ious(rows, rows) >= errors.SAME) & (rows[:, None, boxes.CLASS] == rows[:, boxes.CLASS])
        chosen = np.zeros((slots, 6))
        for slot in itertools.takewhile(lambda _: is_alike.any(), range(slots)):
            best = is_alike.sum(axis=1).argmax()
            chosen[slot] = *rows[best, :5], is_alike[best].sum() / len(rows)
            is_alike[:, is_alike[best].copy()] = False
        found = {"boxes": chosen[:, :4], "class_id": chosen[:, boxes.CLASS], "scores": chosen[:, 5]}
        count = np.minimum(np.median(list(map(len, sample))), np.count_nonzero(found["scores"]))
        return {"the commonest training boxes": {**found, "count": count, "threshold": np.zeros(())}}

    def keep(self, batch: Arrays) -> Arrays:
        tallies, confused, pairs = [], [], list(metrics.in_source_pixels(batch, self.schema))
        for truth, found, row in pairs:
            labels = batch["class_id"][row, : batch["count"][row]]
            tallies.append(np.zeros((len(errors.KINDS), len(self.schema.classes)), np.int16))
            confused.append(np.full(len(found), -1, np.int16))
            for kind, true_row, own in errors.sort(truth, found[: len(labels)], labels):
                label = labels[own] if true_row < 0 else int(truth[true_row, boxes.CLASS])
                tallies[-1][kind, label] += 1
                if kind == errors.WRONG_CLASS:
                    confused[-1][own] = label
        return metrics.Precision(self.schema).keep(batch) | {
            "tallies": np.stack(tallies),
            "confused": np.stack(confused),  # For a box of the wrong class, the true one.
            "found": np.float32([found for _, found, _ in pairs]),
            "truth": np.float32([self.schema.fields["boxes"].to_row(truth) for truth, _, _ in pairs]),
        }

    def sketch(self, batch: Arrays) -> Arrays:
        """Of where each class's boxes lie."""

        def of(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
            cells = ((rows[:, :2] + rows[:, 2:4]) / 2 * SKETCH_CELLS // max(self.schema.frame)).astype(int)
            places = (labels.astype(int) * (SKETCH_CELLS**2 + 7) + cells @ (1, SKETCH_CELLS)) % sketches.WIDTH
            return np.bincount(places, weights, sketches.WIDTH)

        truth, found = batch["boxes"], self.predicted(batch, "boxes").clip(0)
        return {
            "predicted": np.array(list(map(of, found, batch["class_id"], batch["scores"] ** 2))),
            "truth": np.array(list(map(of, truth, truth[..., boxes.CLASS], truth[..., boxes.STATE].clip(0)))),
        }

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(sketches["predicted"], sketches["truth"])]

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return dict(zip(errors.KINDS, kept["tallies"][row].sum(axis=1).tolist(), strict=True))

    def missed_classes(self, kept: Arrays) -> dict[str, int]:
        holding, found = (kept["truths"][:, 0] > 0).sum(axis=0), kept["tallies"][:, errors.FOUND].sum(axis=0)
        return {self.schema.classes[n]: int(holding[n]) for n in np.flatnonzero((holding > 0) & (found == 0))}

    def findings(self, kept: Arrays, groups: np.ndarray | None, config: Config) -> dict[str, Any]:
        classes, is_confused = self.schema.classes, kept["confused"] >= 0
        pairs = collections.Counter(zip(kept["confused"][is_confused], kept["class_id"][is_confused], strict=True))
        tallies = zip(errors.KINDS, kept["tallies"].sum(axis=0).tolist(), strict=True)
        return {
            "objects": {kind: dict(zip(classes, own, strict=True)) for kind, own in tallies},
            "confused": [
                ConfusedPair(truth=classes[a], prediction=classes[b], examples=n) for (a, b), n in pairs.most_common()
            ],
            "targets": list(thresholds.targets(kept, groups, config.operating_point, classes)),
            "curves": thresholds.curves(kept),
        }

    def doubts(self, evaluation: Evaluation, config: Config) -> Iterator[Doubt]:
        """Nearly any detector beats the baseline, so this asks whether its boxes are of use."""
        precision, recall = (evaluation.metrics[name] or 0 for name in ("box_precision", "box_recall"))
        if (f1 := 2 * precision * recall / max(precision + recall, 1e-9)) < POOR:
            text = f"The model finds {recall:.0%} of the objects, and {precision:.0%} of its boxes are right"
            yield Doubt(text=f"{text}. Check the boxes in the preview, or add images", refuses=f1 < USELESS)

    def keep_shared(self, batch: Arrays, shared: np.ndarray) -> Arrays:
        kept = metrics.Precision(self.schema).keep(batch)
        is_shared = np.isin(np.arange(len(self.schema.classes)), shared)
        return kept | {"truths": kept["truths"] * is_shared, "counts": np.ones(len(kept["scores"]), bool)}

    def shared_series(self, kept: Arrays) -> dict[str, tuple[str, Series]]:
        def of(rows: np.ndarray) -> float:
            return metrics.Precision(self.schema).values(content_cache.take(kept, rows))["map"]

        return {"shared": ("map", Series(of, width=sum(own[0].size for own in kept.values())))}

    @property
    def compared_outputs(self) -> list[str]:
        return ["boxes", "scores", "class_id", "count"]

    def translate(self, outputs: Arrays, stored: Arrays, theirs: Schema) -> Arrays:
        """Their boxes are in their own model's pixels. Those of a class that we lack score 0, and go last."""
        ours, sizes = self.schema, stored["size"].astype(int).tolist()
        frames = ([geometry.filled(size, own.frame, own.fit) for own in (theirs, ours)] for size in sizes)
        corners = np.stack([boxes.scaled(own, *pair) for own, pair in zip(outputs["boxes"], frames, strict=True)])
        labels = np.int32([ours.classes.index(n) if n in ours.classes else -1 for n in theirs.classes])[
            outputs["class_id"]
        ]
        is_kept = (np.arange(labels.shape[1]) < outputs["count"][:, None]) & (labels >= 0)
        order = np.arange(len(labels))[:, None], np.argsort(labels < 0, axis=1, kind="stable")
        found = {"boxes": corners, "scores": outputs["scores"] * (labels >= 0), "class_id": labels.clip(0)}
        return content_cache.take(found, order) | {"count": is_kept.sum(axis=1, dtype=np.int32)}

    def aligned(self, found: Arrays, expected: Arrays) -> Arrays:
        """Rounding can also move a peak to the next cell, so a few boxes may differ: those that are kept, a little."""
        if any(name not in found or found[name].shape != expected[name].shape for name in self.compared_outputs):
            return found
        found = {name: own.copy() for name, own in found.items()}
        for row, count in enumerate(expected["count"]):
            own, theirs = (
                np.column_stack([side["boxes"][row], 100 * side["class_id"][row], 50 * side["scores"][row]])
                for side in (expected, found)
            )
            gaps = np.array([np.abs(theirs - box).max(axis=1) for box in own])
            nearest, is_far = gaps.argmin(axis=1), gaps.min(axis=1) > 0.05
            is_excused = is_far.mean() <= 0.1 and (gaps.min(axis=1)[:count] < 0.03 * own[:, :4].max()).all()
            for name in (name for name in self.listed if name in found and name in expected):
                found[name][row] = found[name][row][nearest]
                found[name][row][is_far & is_excused] = expected[name][row][is_far & is_excused]
        return found

    def suspects(self, kept: Arrays, groups: np.ndarray) -> Iterator[Suspect]:
        """Errors that the model is as sure of as it is of most right boxes. Such a score is seldom wrong."""
        is_right = kept["is_kept"] & (kept["hits"][..., 0] & 1 > 0)
        right, recall = kept["scores"][is_right], is_right.sum() / kept["truths"][:, 0].sum()
        # Where right boxes all score alike, their lowest tenth is as sure as the rest.
        usual = min(np.quantile(right, 0.1), 0.8 * np.median(right)) if len(right) else 1
        for row, truth in enumerate(kept["truth"]):
            found = np.column_stack([kept["found"][row], kept["class_id"][row], kept["scores"][row]])
            doubts = errors.doubts(truth[truth[:, boxes.STATE] != 0], found, kept["is_kept"][row].sum())
            # That nothing is seen says little, unless the model finds nearly everything.
            strong = [
                (score * recall**2 / 2 if kind == errors.MISSED else score, errors.KINDS[kind], own)
                for kind, score, own in doubts
                if (score > 0.85 and recall > 0.8 if kind == errors.MISSED else score >= usual)
            ]
            if strong:
                scores, kinds, changes = zip(*strong, strict=True)
                named = {"false": "missing box", "missed": "empty box", "misplaced": "misplaced box"}
                label = ", ".join(sorted({named.get(kind, kind) for kind in kinds}))
                yield Suspect(max(scores), row, label, edits.spell(itertools.chain(*changes), self.schema.classes))

    def illustrate(
        self, shown: np.ndarray, example: Mapping[str, Any], kept: Arrays, row: int
    ) -> dict[str, np.ndarray]:
        size, schema = example["size"].astype(int).tolist(), self.schema
        rows, columns = geometry.filled(size, schema.frame, schema.fit)
        below = shown[:rows, :columns]
        own = {"boxes": kept["found"][row], "class_id": kept["class_id"][row], "scores": kept["scores"][row]}
        found = self.overlay(content_cache.take(own, kept["is_kept"][row]), below, size, SHOWN_SIDE)
        return {"prediction": found, "truth": self.draw_truth(below, example["boxes"], SHOWN_SIDE)}

    def served_outputs(self, predictions: dict[str, Any], tf: Any) -> dict[str, Any]:
        return {"class_name": tf.gather(tf.constant(self.schema.classes), predictions["class_id"])}

    def select(self, outputs: dict[str, Any], min_score: float | None = None) -> dict[str, Any]:
        scores = outputs["scores"]
        is_kept = np.arange(len(scores)) < outputs["count"] if min_score is None else scores >= max(min_score, 1e-30)
        rows = np.flatnonzero(is_kept & (boxes.areas(outputs["boxes"]) > 0))
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        return outputs | {name: outputs[name][rows] for name in self.listed if name in outputs} | {"count": len(rows)}

    def overlay(
        self,
        outputs: Mapping[str, Any],
        shown: np.ndarray,
        size: tuple[int, ...],
        side: int = 0,
        *,
        has_names: bool = True,
    ) -> np.ndarray:
        labels, pairs = outputs["class_id"].tolist(), zip(outputs["class_id"], outputs["scores"], strict=True)
        texts = [f"{self.schema.classes[label]} {score:.2f}" for label, score in pairs] * (len(labels) <= MOST_LABELLED)
        return boxes.draw(
            shown,
            boxes.scaled(outputs["boxes"], size, shown.shape),
            labels,
            texts * has_names,
            side or max(shown.shape),
        )

    def present(self, outputs: Mapping[str, Any]) -> Presentation:
        classes, count = self.schema.classes, len(outputs["scores"])
        totals = collections.Counter(outputs["class_id"].tolist()).most_common()
        bars = [Bar([classes[label], f"{own:,}"], own / count, boxes.colour(label)) for label, own in totals]
        cells = (
            [as_text(classes[label]), f"{score:.4f}", *(f"{value:.2f}" for value in corners)]
            for label, score, corners in zip(outputs["class_id"], outputs["scores"], outputs["boxes"], strict=True)
        )
        rows = [list(zip(self.columns, own, strict=True)) for own in cells]
        is_full = count == self.outputs["scores"].shape[0] and outputs["scores"][-1] >= outputs["threshold"].min()
        warning = f"there may be over {count:,} objects, which is all that model.max_boxes lets the model give"
        return Presentation(
            f"{count:,} object{'s' * (count != 1)}", bars, rows, frozenset(self.outputs), warning if is_full else ""
        )

    def present_example(self, row: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], str]:
        shown = self.schema.images["image"].draw(row["image"], self.schema)
        labels = row["boxes"][row["boxes"][:, boxes.STATE] == boxes.REAL, boxes.CLASS].astype(int).tolist()
        words = ", ".join(f"{count} {self.schema.classes[n]}" for n, count in collections.Counter(labels).most_common())
        return {
            "image": self.draw_truth(shown, row["boxes"], self.preview_side, has_names=False)
        }, words or "background"

    def draw_truth(self, pixels: np.ndarray, rows: np.ndarray, side: int, *, has_names: bool = True) -> np.ndarray:
        """Ignored boxes are white."""
        rows = rows[(rows[:, boxes.STATE] != 0) & (boxes.areas(boxes.clipped(rows, pixels.shape)) > 0)]
        names = [self.schema.classes[int(label)] for label in rows[:, boxes.CLASS]] * (len(rows) <= MOST_LABELLED)
        labels = np.where(rows[:, boxes.STATE] == boxes.REAL, rows[:, boxes.CLASS], -1).astype(int).tolist()
        return boxes.draw(pixels, rows, labels, names * has_names, side)
