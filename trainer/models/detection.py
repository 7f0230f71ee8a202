"""Boxes from a light head on a backbone, which is frozen or trained with it. Suppression is part of the graph."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.files import content_cache
from pipeline.formats import sheets, tiling
from pipeline.formats.boxes import REAL, STATE
from pipeline.tasks.classification.operating_point import by_number
from pipeline.tasks.detection import task, thresholds
from pipeline.tasks.detection.metrics import COCO_LIMIT, Precision
from trainer import augment, randomness
from trainer.layers import Constants
from trainer.model import Arrays, HeldOut, Measure, Results, Summary, Tensors, cross_fitted
from trainer.models import detection_losses
from trainer.models.detection_head import BoxHead, sides
from trainer.models.on_grid import OnFrozenGrid, OnGrid

SAME_OBJECT = 0.6  # Of two boxes of one class with a higher IoU, the less sure is suppressed.
SUPPRESSION_ROUNDS = 3  # A box that was suppressed suppresses no other, which each round gets nearer to.
MOST_IN_A_TILE, SEAM_PIXELS = 400, 3
SHOWN_EXAMPLES = 4
FLIPPED_AXES = {"none": (), "horizontal": (2,), "both": (1, 2)}


class DetectionFinetune(OnGrid):
    ranking_metric, higher_is_better = "map", True
    operating_keys = ("least_recall", "least_precision")
    output_kinds = {"boxes": "boxes"}

    def build(self) -> dict[str, keras.Model]:
        settings, classes, moves = self.settings, self.schema.classes, self.config.augment
        if (moves.rotate_degrees or moves.shift_pixels) and moves.fill != "constant":
            raise InputError(f"augment.fill={moves.fill} would show objects that have no box. Set it to constant.")
        by_number(self.config.operating_point, classes)
        backbone = self.load_grid()
        self.head = BoxHead(self.depth, self.seen_shape[2], len(classes), settings.width, settings.dropout)
        self._slots = settings.max_boxes or max(COCO_LIMIT, 2 * self.schema.fields["boxes"].shape[0])
        self._choices = Constants(thresholds=(len(classes),))  # As multiples of the usual one.
        return backbone | self.head.networks | {"choices": self._choices}

    def losses(self, batch: Tensors) -> Tensors:
        (features, pictures, window), truth = self.training_parts(batch), batch["boxes"]
        flips = [(axis, randomness.current().coins()) for axis in FLIPPED_AXES[getattr(self.settings, "flips", "none")]]
        starts = [tf.cast(own[:, :1, None], tf.float32) for own in window] or [0, 0]

        def move(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            places = {1: y - starts[0], 2: x - starts[1]}
            for axis, chosen in flips:
                places[axis] = tf.where(chosen[:, None, None], pictures.shape[axis] - places[axis], places[axis])
            return places[2], places[1]

        found, truth = (
            self.head.propose(features, pictures, training=True, flips=flips),
            augment.moved_boxes(truth, move),
        )
        return detection_losses.losses(self.head, found, truth, pictures.shape[1:3])

    def predict(self, inputs: tf.Tensor) -> Tensors:
        candidates = self._in_tiles(inputs) if self.tiling else self._candidates(inputs, self._slots)
        classes, (height, width) = len(self.schema.classes), self.schema.frame
        # A box may come under several classes, and each class is suppressed by itself.
        scores, places = _best(tf.reshape(candidates[..., 4:], (-1, candidates.shape[1] * classes)), 2 * self._slots)
        boxes = tf.minimum(tf.nn.relu(_take(candidates[..., :4], places // classes)), np.float32([width, height] * 2))
        labels, order = tf.cast(places % classes, tf.float32), np.arange(places.shape[1], dtype=np.float32)
        is_rival = tf.equal(labels[:, :, None], labels[:, None]) & tf.less(order[:, None], order)
        rivals = tf.cast(
            is_rival & (detection_losses.overlaps(boxes[:, :, None], boxes[:, None])[0] > SAME_OBJECT), tf.float32
        )
        alive = tf.ones_like(scores)
        for _ in range(SUPPRESSION_ROUNDS):
            alive = 1 - tf.minimum(alive[:, None] @ rivals, 1)[:, 0]
        alive *= tf.sign(scores)  # An empty slot is all zeros.
        return self._decide(boxes * alive[..., None], scores * alive, tf.cast(labels * alive, tf.int32))

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        true = tf.reduce_sum(tf.cast(tf.equal(batch["boxes"][..., STATE], REAL), tf.float32), axis=1)
        return {"count_error": tf.abs(tf.cast(predictions["count"], tf.float32) - true)}

    def measures(self) -> list[Measure]:
        return [Precision(self.schema)]

    def calibrated_weights(self) -> list[Any]:
        return [self._choices.thresholds]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> HeldOut:
        rows = (Precision(self.schema).keep(own) | {"boxes": own["boxes"], "fold": own["fold"]} for own in read_val())

        def choose(some: Arrays) -> None:
            found = thresholds.choose(some, self.config.operating_point, self.schema.classes)
            self._choices.set(thresholds=found / thresholds.USUAL)

        def predict(some: Arrays) -> Arrays:
            outputs = self._decide(*(tf.constant(some[name]) for name in ("boxes", "scores", "class_id")))
            return {name: own.numpy() for name, own in outputs.items()}

        return HeldOut(cross_fitted(content_cache.join(list(rows)), choose, predict))

    def summarize(self, results: Results) -> Summary:
        """Draws the first few examples."""
        own, shown = task.Detection(self.schema, {}), []
        each = ((batch, row) for batch in results.batches for row in range(len(batch["size"])))
        for batch, row in itertools.islice(each, SHOWN_EXAMPLES):
            picture, found = self.pictures(batch)[row], {name: batch[name][row] for name in own.compared_outputs}
            truth = own.draw_truth(picture, batch["truth/boxes"][row], sheets.LARGEST_CELL, has_names=False)
            shown.append(
                [own.overlay(own.select(found), picture, picture.shape, sheets.LARGEST_CELL, has_names=False), truth]
            )
        rows = list(zip(*shown, strict=True))
        return Summary(
            pictures={"boxes": sheets.draw_sheet(rows, title=results.title, row_labels=["prediction", "truth"])}
        )

    def _candidates(self, inputs: tf.Tensor, count: int) -> tf.Tensor:
        """[batch, box, 4 + class]: the corners and scores of the first stage's highest peaks, refined."""
        found = self.head.propose(*self.parts(inputs), training=False)
        scores, points = tf.sigmoid(found.logits), found.points[..., 0].size
        best = tf.reduce_max(scores, axis=3, keepdims=True)
        is_peak = best >= tf.nn.max_pool2d(best, 3, 1, "SAME")
        votes, total = (tf.nn.avg_pool2d(own * best**2, 3, 1, "SAME") for own in (found.boxes, 1))
        peaks, places = _best(tf.reshape(best * tf.cast(is_peak, tf.float32), (-1, points)), count)
        rows = tf.concat([votes / (total + 1e-20), scores], axis=3)
        rows = _take(tf.reshape(rows, (-1, points, rows.shape[3])), places)
        logits, boxes = self.head.refine(found, rows[..., :4], training=False)
        scores = tf.sqrt(rows[..., 4:] * tf.sigmoid(logits)) * tf.sign(peaks)[..., None]
        return tf.concat([(rows[..., :4] + 3 * boxes) / 4, scores], axis=2)

    def _in_tiles(self, images: tf.Tensor) -> tf.Tensor:
        """Each tile answers for the whole boxes whose centres lie in its own part, and an overview for large ones."""
        assert self.tiling is not None
        tiles, count = self.tiling, min(self._slots, MOST_IN_A_TILE)
        found = tf.transpose(self.by_tile(lambda own: self._candidates(own, count), images, tf.float32), (1, 0, 2, 3))
        starts = np.float32(tiles.corners[:, None, ::-1])
        (low, high), scores, ends = (
            tf.split(found[..., :4] + np.tile(starts, 2), 2, 3),
            found[..., 4:],
            starts + tiles.tile[::-1],
        )
        seams = itertools.product(*(itertools.pairwise(tiles.seams(axis)) for axis in (0, 1)))
        first, last = np.float32(list(seams)).transpose(2, 0, 1)[:, :, None, ::-1]
        is_own = ((low + high) / 2 > first - SEAM_PIXELS) & ((low + high) / 2 < last + SEAM_PIXELS)
        is_own &= low > np.float32(np.where(starts > 0, starts + SEAM_PIXELS, -1e9))
        is_own &= high < np.float32(np.where(ends < tiles.size[::-1], ends - SEAM_PIXELS, 1e9))
        found = tf.concat([low, high, scores * tf.reduce_min(tf.cast(is_own, tf.float32), 3, keepdims=True)], axis=3)

        factor = tiles.shrinkage
        padding = [(0, factor * own - whole) for own, whole in zip(tiles.tile, tiles.size, strict=True)]
        overview = self._candidates(
            tf.nn.avg_pool2d(tf.pad(images, [(0, 0), *padding, (0, 0)]), factor, factor, "VALID"), count
        )
        boxes = overview[..., :4] * factor
        is_large = tf.reduce_max(sides(boxes), 2, keepdims=True) > 0.75 * tiling.OVERLAP * min(tiles.tile)
        overview = tf.concat([boxes, overview[..., 4:] * tf.cast(is_large, tf.float32)], axis=2)
        return tf.concat([tf.reshape(found, (-1, found.shape[1] * found.shape[2], found.shape[3])), overview], axis=1)

    def _decide(self, boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor) -> Tensors:
        """The boxes that reach their classes' thresholds come first, and `count` says how many those are."""
        limits = thresholds.USUAL * tf.convert_to_tensor(self._choices.thresholds)
        is_kept = tf.cast(scores >= tf.gather(limits, labels), tf.float32)
        _, places = _best(scores + is_kept, self._slots)
        return {
            "boxes": _take(boxes, places),
            "scores": _take(scores, places),
            "class_id": _take(labels, places),
            "count": tf.cast(tf.reduce_sum(_take(is_kept, places), axis=1), tf.int32),
            "threshold": 0 * scores[:, :1] + limits,
        }


class Detection(OnFrozenGrid, DetectionFinetune):
    pass


def _best(values: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    found = tf.math.top_k(values, min(count, values.shape[1]))
    return found.values, found.indices


def _take(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Each example's own rows. It is one flat gather, which every converter knows."""
    starts = tf.range(tf.shape(values)[0])[:, None] * values.shape[1]
    taken = tf.gather(tf.reshape(values, (-1, *values.shape[2:])), places + starts)
    return tf.ensure_shape(taken, (*places.shape, *values.shape[2:]))
