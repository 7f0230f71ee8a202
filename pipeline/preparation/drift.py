"""Compares a dataset, or images to predict, with the served model's data. It warns, and never refuses.

A difference is drift only if it is both statistically significant and large enough to matter.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from pipeline.artifacts import metric_text
from pipeline.artifacts.outcomes import Drift
from pipeline.artifacts.profiles import Profile, Space
from pipeline.console.command import printable
from pipeline.statistics import shifts
from pipeline.statistics.shifts import Moments

CHANCE = 0.001  # Of a false alarm in one aspect, shared among the things that it compares.
LEAST_DEVIATIONS = 0.2
LEAST_VECTOR_DEVIATIONS = 0.15  # Most parts of a vector say nothing of any one change.
LEAST_SHARE_RATIO, LEAST_SIZE_RATIO = 1.2, 1.1
LEAST_LEVEL = 0.01  # Of black to white, or of an image's pixels.
LEAST_ACCURACY_LOSS = 0.05
LEAST_EXAMPLES = 5  # A rarer class may be missing from a sample by chance.
NAMED = 5


def compare(old: Profile, new: Profile) -> list[Drift]:
    if old.kind != new.kind:
        return [Drift("data", True, f"The data held {old.kind}, and now holds {new.kind}")]
    findings = [*_classes(old, new), *_class_shares(old, new), *_sizes(old, new), *_channels(old, new)]
    features = _alike(old.features, new.features)
    # Other light changes each class's colours in its own way, which would pass for other labels.
    is_relit = any(found.has_drifted and found.aspect == "channels" for found in findings)
    looks = None if is_relit else _alike(old.looks, new.looks)
    if features:
        findings.append(_features(*features))
    elif new.features:
        findings.append(Drift("features", False, "Features were not compared: the served model has none like these"))
    if spaces := features or looks:
        findings += _labels(*spaces, "features" if features else "colours and layout")
    return findings


def of_inputs(old: Profile, new: Profile) -> list[Drift]:
    """For images that have no labels, and no features but those of `profiling.measure_input`."""
    changes = _changes(old.channels | old.contrasts, new.channels | new.contrasts, LEAST_LEVEL, "{:.2f}".format)
    findings = [*_sizes(old, new), _finding("channels", "Brightness, colour and contrast", changes)]
    if looks := _alike(old.looks, new.looks):
        size, chance = shifts.shift(looks[0].whole, looks[1].whole)
        has_drifted = chance < CHANCE and size >= LEAST_VECTOR_DEVIATIONS
        findings.append(Drift("features", has_drifted, f"Colours and layout moved by {size:.2f} standard deviations"))
    return findings


def of_rate(metric: str, before: float, old_examples: int, after: float, new_examples: int) -> Drift:
    """The served model's share of right predictions, on its own data and on the new."""
    chance = shifts.share_chance(before * old_examples, old_examples, after * new_examples, new_examples)
    was, now = metric_text.show(before, None, old_examples), metric_text.show(after, None, new_examples)
    has_drifted = chance < CHANCE and before - after >= LEAST_ACCURACY_LOSS
    return Drift(metric, has_drifted, f"The served model's {metric} is {now} on this data, and was {was} on its own")


def _listed(names: Iterable[str]) -> str:
    shown = [printable(name) for name in names]
    return ", ".join(shown[:NAMED]) + (f" and {len(shown) - NAMED:,} more" if len(shown) > NAMED else "")


def _classes(old: Profile, new: Profile) -> Iterator[Drift]:
    added = {name: count for name, count in new.class_counts.items() if name not in old.class_counts}
    gone = {name: count for name, count in old.class_counts.items() if name not in new.class_counts}
    parts = [f"{label}: {_listed(names)}" for label, names in (("New classes", added), ("Classes gone", gone)) if names]
    if old.class_counts or new.class_counts:
        has_drifted = max((added | gone).values(), default=0) >= LEAST_EXAMPLES
        yield Drift("classes", has_drifted, ". ".join(parts) or "The classes are the same")


def _class_shares(old: Profile, new: Profile) -> Iterator[Drift]:
    names = [name for name in new.class_counts if name in old.class_counts]
    if not names:
        return
    if new.pixel_shares:
        changes = _changes(old.pixel_shares, new.pixel_shares, LEAST_LEVEL, "{:.1%}".format)
        yield _finding("class_shares", "The classes' shares of the pixels", changes)
        return
    # Among the classes of both, or a new class would shrink every other.
    old_total, new_total = (
        sum(p.class_counts[n] for n in names) if p.has_one_label else p.examples for p in (old, new)
    )
    found = []
    for name in names:
        counts = old.class_counts[name], old_total, new.class_counts[name], new_total
        before, after = counts[0] / max(1, old_total), counts[2] / max(1, new_total)
        chance = shifts.share_chance(*counts)
        is_large = any(
            max(a, b) >= LEAST_SHARE_RATIO * min(a, b) for a, b in ((before, after), (1 - before, 1 - after))
        )
        if chance < CHANCE / len(names) and is_large:
            found.append((chance, f"{name} from {before:.1%} to {after:.1%}"))
    yield _finding("class_shares", "The classes' shares", [text for _, text in sorted(found)])


def _sizes(old: Profile, new: Profile) -> Iterator[Drift]:
    if old.sizes and new.sizes:
        changes = _changes(old.sizes, new.sizes, math.log(LEAST_SIZE_RATIO), lambda size: f"{math.exp(size):,.0f}")
        yield _finding("sizes", "The images' typical sizes", changes)
    elif new.sizes:
        yield Drift("sizes", False, "Sizes were not compared: the served model's dataset did not keep them")


def _channels(old: Profile, new: Profile) -> Iterator[Drift]:
    if old.channels.keys() != new.channels.keys():
        yield Drift("channels", True, "The images have other channels")
    elif new.channels:
        before, after = (p.channels | (p.contrasts if old.recipe == new.recipe else {}) for p in (old, new))
        yield _finding(
            "channels", "Brightness, colour and contrast", _changes(before, after, LEAST_LEVEL, "{:.2f}".format)
        )


def _features(old: Space, new: Space) -> Drift:
    size, chance = shifts.shift(old.whole, new.whole)
    if chance < CHANCE and size >= LEAST_VECTOR_DEVIATIONS:
        return Drift(
            "features", True, f"The images show other things: their features moved by {size:.2f} standard deviations"
        )
    return Drift("features", False, "The backbone's features show no drift")


def _labels(old: Space, new: Space, measure: str) -> Iterator[Drift]:
    """Swapped labels leave the images and the shares as they were. What changes is which images a class has."""
    pairs = {name: (old.classes[name], own) for name, own in new.classes.items() if name in old.classes}
    if len(pairs) < 2:
        return
    # What moved every class alike, such as less light, says nothing of labels.
    weights = [1 / (1 / before.count + 1 / after.count) for before, after in pairs.values()]
    common = np.average([np.subtract(after.mean, before.mean) for before, after in pairs.values()], 0, weights)
    found = sorted(((shifts.shift(*pair, common), name) for name, pair in pairs.items()), reverse=True)
    moved = [name for (size, chance), name in found if chance < CHANCE / len(pairs) and size >= LEAST_VECTOR_DEVIATIONS]
    if moved:
        text = f"By their {measure}, these classes hold other images than before, so check their labels"
        yield Drift("labels", True, f"{text}: {_listed(moved)}")
    else:
        yield Drift("labels", False, f"By their {measure}, the classes hold the same kind of images")


def _alike(old: Space | None, new: Space | None) -> tuple[Space, Space] | None:
    return (old, new) if old and new and old.maker == new.maker else None


def _changes(
    old: Mapping[str, Moments], new: Mapping[str, Moments], least: float, show: Callable[[float], str]
) -> list[str]:
    """The numbers that drifted, the largest shift first."""
    found = sorted(((shifts.shift(old[name], new[name]), name) for name in new if name in old), reverse=True)
    return [
        f"{name} from {show(old[name].mean[0])} to {show(new[name].mean[0])}"
        for (size, chance), name in found
        if chance < CHANCE / len(found)
        and size >= LEAST_DEVIATIONS
        and abs(new[name].mean[0] - old[name].mean[0]) >= least
    ]


def _finding(aspect: str, subject: str, changes: list[str]) -> Drift:
    return Drift(
        aspect, bool(changes), f"{subject} changed: {_listed(changes)}" if changes else f"{subject} show no drift"
    )
