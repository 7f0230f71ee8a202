"""COCO's average precision, and precision and recall at the model's threshold."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from pipeline.files import content_cache
from pipeline.formats import boxes, geometry
from pipeline.schema import Schema
from pipeline.statistics import intervals
from pipeline.statistics.counts import mean_of_defined, ratio
from pipeline.tasks.base import Arrays, Measure

OVERLAPS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
SIZES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # Source pixels.
COCO_LIMIT = 100  # Of one class in one image.
_BITS = 1 << np.arange(len(OVERLAPS))


class Precision(Measure):
    """For each prediction and size of object it keeps two words, `hits` and `skips`, with a bit for each IoU."""

    class_families: ClassVar = {name: name for name in ("map", "map50", "box_precision", "box_recall")}

    def __init__(self, schema: Schema, size: int = 0, classes: Sequence[int] | None = None) -> None:
        self._schema, self._size = schema, size
        self._classes = range(len(schema.classes)) if classes is None else classes

    def keep(self, batch: Arrays) -> Arrays:
        kept, limit = [], max(COCO_LIMIT, self._schema.fields["boxes"].shape[0])
        for truth, found, row in in_source_pixels(batch, self._schema):
            labels, scores = batch["class_id"][row], batch["scores"][row]
            own = match(truth, found, labels, scores, len(self._schema.classes), limit)
            own |= {"class_id": labels, "scores": scores, "is_kept": np.arange(len(scores)) < batch["count"][row]}
            kept.append({name: value[None] for name, value in own.items()})
        return content_cache.join(kept)

    def values(self, kept: Arrays) -> dict[str, float]:
        precisions, (right, true, said) = self._average_precisions(kept), self._counts(kept)
        each = {"map": precisions.mean(axis=1), "map50": precisions[:, 0]}
        found = {name: float(mean_of_defined(own)) for name, own in each.items()}
        for name, total in (("box_precision", said), ("box_recall", true)):
            each[name], found[name] = ratio(right, total), float(ratio(right.sum(), total.sum()))
        names = [self._schema.classes[label] for label in self._classes]
        return found | {f"{key}/{n}": float(v) for key, own in each.items() for n, v in zip(names, own, strict=True)}

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        """As uncertain as a share of the true boxes, at least."""
        totals = kept["truths"][:, self._size].sum(axis=0)[list(self._classes)]
        sizes = {"": totals.sum()} | {
            self._schema.classes[n]: own for n, own in zip(self._classes, totals, strict=True)
        }
        found = ((name, value, sizes[name.partition("/")[2]]) for name, value in self.values(kept).items())
        return {name: intervals.of_share(value, size) for name, value, size in found if size and np.isfinite(value)}

    def example_values(self, kept: Arrays) -> Arrays:
        """An image with no object scores 1 unless a box was given to it."""
        rows = (content_cache.take(kept, slice(row, row + 1)) for row in range(len(kept["scores"])))
        values = np.array([mean_of_defined(self._average_precisions(own).mean(axis=1)) for own in rows])
        return {"map": np.where(np.isnan(values), ~kept["is_kept"].any(axis=1), values)}

    def slices(self, kept: Arrays) -> Iterator[tuple[str, str, int, Measure]]:
        for size, name in list(enumerate(SIZES))[1:]:
            if count := int(kept["truths"][:, size].any(axis=1).sum()):
                yield "object size", name, count, Precision(self._schema, size)

    def _average_precisions(self, kept: Arrays) -> np.ndarray:
        """[class, IoU]. NaN for a class with no true box."""
        totals, labels = kept["truths"][:, self._size].sum(axis=0), kept["class_id"].ravel()
        order = np.lexsort((-kept["scores"].ravel(), labels))
        hits, skips = (kept[name][..., self._size].ravel()[order] for name in ("hits", "skips"))
        starts, found = np.searchsorted(labels[order], np.arange(len(totals) + 1)), []
        for label in self._classes:
            own = slice(starts[label], starts[label + 1])
            found.append([_area(hits[own][skips[own] & bit == 0] & bit > 0, totals[label]) for bit in _BITS.tolist()])
        return np.array(found)

    def _counts(self, kept: Arrays) -> np.ndarray:
        """[3, class]: the right, the true and the given boxes, at the threshold and an IoU of 0.5."""
        is_given = kept["is_kept"] & (kept["skips"][..., self._size] & 1 == 0)
        is_right, count = is_given & (kept["hits"][..., self._size] & 1 > 0), len(self._schema.classes)
        right, given = (np.bincount(kept["class_id"][own], minlength=count) for own in (is_right, is_given))
        return np.stack([right, kept["truths"][:, self._size].sum(axis=0), given])[:, list(self._classes)]


def in_source_pixels(batch: Arrays, schema: Schema) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Each example's true rows, its predicted corners as the export gives them, and its place in the batch."""
    truths, predicted = batch.get("truth/boxes", batch["boxes"]), batch.get("predicted/boxes", batch["boxes"])
    for row, size in enumerate(batch["size"].astype(int).tolist()):
        filled = geometry.filled(size, schema.frame, schema.fit)
        truth, found = (boxes.scaled(own[row].astype(np.float64), filled, size) for own in (truths, predicted))
        yield truth[truth[:, boxes.STATE] != 0], found, row


def match(
    truth: np.ndarray, found: np.ndarray, labels: np.ndarray, scores: np.ndarray, classes: int, limit: int = COCO_LIMIT
) -> Arrays:
    """One image, as COCO does: the surest prediction first takes the free box of its class that it overlaps most."""
    low, high = np.array(list(SIZES.values())).T[..., None]
    is_crowd, true_labels = truth[:, boxes.STATE] != boxes.REAL, truth[:, boxes.CLASS].astype(int)
    is_ignored = is_crowd | (boxes.areas(truth) < low) | (boxes.areas(truth) > high)  # [size, truth]
    overlaps = boxes.ious(found, truth, is_crowd) * (labels[:, None] == true_labels)
    hits, is_taken = (np.zeros((len(own), len(SIZES), len(OVERLAPS)), bool) for own in (found, truth))
    skips = hits | ((boxes.areas(found) < low) | (boxes.areas(found) > high)).T[..., None]
    seen = np.zeros(classes, int)
    for row in np.argsort(-scores, kind="stable").tolist():
        seen[labels[row]] += 1
        if scores[row] <= 0 or seen[labels[row]] > limit:  # A score of 0 marks an empty slot.
            skips[row] = True
        elif len(near := np.flatnonzero(overlaps[row] >= OVERLAPS[0])[::-1]):  # Among equals, COCO takes the last.
            own, ignored = overlaps[row, near, None, None], is_ignored.T[near]
            merit = (own + 2 * ~ignored[..., None]) * ((own >= OVERLAPS) & ~is_taken[near])
            best, is_matched = merit.argmax(axis=0), merit.any(axis=0)
            is_taken[near] |= (np.arange(len(near))[:, None, None] == best) & is_matched & ~is_crowd[near, None, None]
            hits[row] = is_matched & ~ignored[best, np.arange(len(SIZES))[:, None]]
            skips[row] = np.where(is_matched, ~hits[row], skips[row])
    truths = np.stack([np.bincount(true_labels[~own], minlength=classes) for own in is_ignored])
    return {"hits": (hits @ _BITS).astype(np.int16), "skips": (skips @ _BITS).astype(np.int16), "truths": truths}


def _area(is_hit: np.ndarray, total: int) -> float:
    """From predictions in the order of their scores: the best precision at each of RECALLS or beyond, on average."""
    if not total:
        return np.nan
    places = np.flatnonzero(is_hit) + 1
    found = np.arange(1, len(places) + 1)
    best = np.maximum.accumulate(np.append(found / places, 0)[::-1])[::-1]
    return float(best[np.searchsorted(found / total, RECALLS)].mean())
