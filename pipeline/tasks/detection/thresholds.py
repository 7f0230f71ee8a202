"""Chooses the least score for a box of each class from held-out predictions, and says what that achieves."""

from collections.abc import Iterator, Sequence

import numpy as np

from configs.sections.operating_point import OperatingPoint
from pipeline.artifacts.evaluations import Curve, Target
from pipeline.tasks.base import Arrays
from pipeline.tasks.classification import choices, operating_point
from pipeline.tasks.classification.metrics import cuts

USUAL, LOWEST = 0.35, 0.02
NEARLY_BEST = 0.995


def choose(kept: Arrays, point: OperatingPoint, classes: Sequence[str]) -> np.ndarray:
    """One for all classes, at the best F1, unless an operating point asks otherwise. `kept` is `Precision`'s."""
    scores, labels, is_hit, _ = _counted(kept)
    totals, threshold = kept["truths"][:, 0].sum(axis=0), USUAL
    if is_hit.any():
        levels, hits, taken = cuts(is_hit, scores)
        f1 = hits / (taken + totals.sum())
        good = np.flatnonzero(f1 >= NEARLY_BEST * f1.max())  # The middle of a flat top is safer than its peak.
        threshold = (levels[good[0]] + np.append(levels, 0)[good[-1] + 1]) / 2
    if point.least_precision and len(scores):
        least = choices.least_confidence(scores, is_hit, np.arange(len(scores)), point.least_precision)
        threshold = max(threshold, least)
    found = np.full(len(classes), threshold)
    for label, recall in operating_point.by_number(point, classes).items():
        own = scores[is_hit & (labels == label)]
        own = np.append(own, np.zeros(totals[label] - len(own)))
        found[label] = min(threshold, choices.recall_threshold(own, np.arange(len(own)), recall))
    return found.clip(LOWEST)


def targets(kept: Arrays, groups: np.ndarray | None, point: OperatingPoint, classes: Sequence[str]) -> Iterator[Target]:
    _, labels, is_hit, is_counted = _counted(kept)
    is_given, images, truths = kept["is_kept"][is_counted], np.nonzero(is_counted)[0], kept["truths"][:, 0]

    def by_image(rows: np.ndarray) -> np.ndarray:
        return np.bincount(images[rows], minlength=len(truths))

    for label, recall in operating_point.by_number(point, classes).items():
        own = is_given & (labels == label)
        false = (own & ~is_hit).sum() / max(1, own.sum())
        met = by_image(own & is_hit)
        yield operating_point.of_counts(
            f"recall of {classes[label]}", recall, met, truths[:, label], groups, "of its boxes are false", false
        )
    if point.least_precision:
        met = by_image(is_given & is_hit)
        missed = 1 - met.sum() / max(1, truths.sum())
        yield operating_point.of_counts(
            "precision", point.least_precision, met, by_image(is_given), groups, "of the objects are missed", missed
        )


def curves(kept: Arrays) -> list[Curve]:
    scores, _, is_hit, is_counted = _counted(kept)
    if not is_hit.any():
        return []
    (_, hits, taken), total = cuts(is_hit, scores), kept["truths"][:, 0].sum()
    given = is_hit[is_kept := kept["is_kept"][is_counted]]
    marked = (given.sum() / total, given.mean()) if len(given) else None
    title = "Precision of the boxes" + f", kept from a score of {scores[is_kept].min(initial=1):.2f}" * bool(marked)
    return [operating_point.curve(title, "recall", hits / total, hits / taken, marked)]


def _counted(kept: Arrays) -> tuple[np.ndarray, ...]:
    """The scores, classes and rightness at an IoU of 0.5 of the predictions that count, and which those are."""
    own = kept["skips"][..., 0] & 1 == 0
    return kept["scores"][own], kept["class_id"][own], kept["hits"][..., 0][own] & 1 > 0, own
