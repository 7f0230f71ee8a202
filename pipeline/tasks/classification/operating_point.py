"""What an operating point achieves and costs, and the curves to choose one from."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from configs.errors import InputError, suggest
from configs.sections.operating_point import OperatingPoint
from pipeline.artifacts.evaluations import Curve, Target
from pipeline.statistics import intervals
from pipeline.tasks.base import Arrays
from pipeline.tasks.classification.metrics import cuts

UNSURE = "unsure"
MOST_CURVES, MOST_POINTS = 3, 100


def by_number(point: OperatingPoint, classes: Sequence[str]) -> dict[int, float]:
    """operating_point.least_recall, by class number."""
    if unknown := [name for name in point.least_recall if name not in classes]:
        raise InputError(
            f"operating_point.least_recall names {unknown[0]}, which is no class. {suggest(unknown[0], classes)}"
        )
    if point.least_precision and UNSURE in classes:
        raise InputError(
            f"operating_point.least_precision answers `{UNSURE}`, which is a class here. Rename the class."
        )
    return {classes.index(name): recall for name, recall in point.least_recall.items()}


def confidence(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """In the least certain of an example's labels. With one label, that is the chosen class's probability."""
    return np.asarray(np.where(chosen, probabilities, 1 - probabilities).min(axis=1))


def targets(kept: Arrays, groups: np.ndarray, point: OperatingPoint, classes: Sequence[str]) -> Iterator[Target]:
    truth, chosen = kept["truth"], kept["chosen"]

    def target(name: str, wanted: float, is_met: np.ndarray, rows: np.ndarray, cost: str, paid: np.ndarray) -> Target:
        return _target(name, wanted, is_met[rows], groups[rows], cost, paid.mean() if len(paid) else 0)

    for label, recall in by_number(point, classes).items():
        name, is_own, is_given = classes[label], truth[:, label], chosen[:, label]
        yield target(
            f"recall of {name}", recall, is_given, is_own, f"of the others are called {name}", is_given[~is_own]
        )
    if point.least_precision:
        is_right, is_unsure = (truth == chosen).all(axis=1), kept[UNSURE]
        yield target("precision", point.least_precision, is_right, ~is_unsure, f"are {UNSURE}", is_unsure)


def of_counts(
    name: str, wanted: float, met: np.ndarray, total: np.ndarray, groups: np.ndarray | None, cost: str, share: float
) -> Target:
    """For a rate of objects. `met` and `total` count each image's."""
    is_met = np.concatenate([np.arange(own) < right for right, own in zip(met, total, strict=True)])
    found = _target(
        name, wanted, is_met, np.repeat(np.arange(len(met)) if groups is None else groups, total), cost, share
    )
    return found.model_copy(update={"groups": len(is_met)})


def _target(name: str, wanted: float, is_met: np.ndarray, groups: np.ndarray, cost: str, share: float) -> Target:
    interval = intervals.of_mean(is_met, groups)
    return Target(
        name=name,
        wanted=wanted,
        examples=len(is_met),
        metrics={name: is_met.mean() if len(is_met) else None},
        intervals={name: interval} if interval else {},
        groups=len(np.unique(groups)),
        needed=math.ceil(math.log(0.05) / math.log(wanted)),
        cost=cost,
        cost_share=share,
    )


def curves(kept: Arrays, point: OperatingPoint, classes: Sequence[str]) -> Iterator[Curve]:
    """For the classes that have a target, or else the rarest."""
    truth, chosen, scores = kept["truth"], kept["chosen"], kept["probabilities"]
    counts = truth.sum(axis=0)
    labels = [*by_number(point, classes)] or [np.where(counts, counts, np.inf).argmin()]
    for label in [label for label in labels if counts[label]][:MOST_CURVES]:
        _, hits, taken = cuts(truth[:, label], scores[:, label])
        found = (truth & chosen)[:, label].sum()
        marked = (found / counts[label], found / chosen[:, label].sum()) if found else None
        yield curve(f"Precision of {classes[label]}", "recall", hits / counts[label], hits / taken, marked)
    is_right, is_answered = (truth == chosen).all(axis=1), ~kept.get(UNSURE, np.zeros(len(truth), bool))
    _, hits, taken = cuts(is_right, confidence(scores, chosen))
    marked = (is_answered.mean(), is_right[is_answered].mean()) if is_answered.any() else None
    yield curve(
        "Precision of its surest answers", "the share that is answered", taken / len(truth), hits / taken, marked
    )


def curve(title: str, across: str, x: np.ndarray, y: np.ndarray, marked: tuple[float, float] | None) -> Curve:
    firsts = np.unique(np.ceil(x * MOST_POINTS), return_index=True)[1]
    points = np.stack([x, y], axis=1)[np.union1d(firsts, [np.argmax(x)])]
    return Curve(title=title, across=across, points=points.round(4).tolist(), marked=marked)
