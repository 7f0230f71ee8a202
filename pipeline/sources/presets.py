"""Tells which presets a source fits, from each task's layouts and a look at a few images."""

import contextlib
import math
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from configs.errors import InputError
from pipeline import tasks
from pipeline.formats import decoding, geometry
from pipeline.formats.recognition import UnreadableImageError
from pipeline.sources import class_folders, layouts, sides
from pipeline.sources.folders import words
from pipeline.sources.index import Index
from pipeline.sources.items import SourceFile
from pipeline.sources.label_columns import measurements
from pipeline.sources.survey import Finding, Survey
from pipeline.tasks.anomaly.names import good_among

FOR_ARRAYS = "images"  # A backbone is wasted on 32 pixels.
SAMPLE, SAME_SHAPE = 8, 0.02
MOST_MASK_VALUES, LEAST_FLAT, LEAST_CORRELATION = 64, 0.7, 0.6
PAIR_WORDS = frozenset(
    {"blur", "blurred", "blurry", "sharp", "noisy", "clean", "lr", "hr", "hazy", "clear", "before", "after", "sketch"}
    | {"photo", "source", "target", "input", "output", "original", "degraded", "gt", "gray", "grey", "color", "colour"}
)

Item = TypeVar("Item")


class Fit(NamedTuple):
    kind: str
    seen: str
    is_near: bool = False  # The source seems meant for it, but needs a key.
    rank: int = 0


def fitting(survey: Survey, index: Index | None = None, *, or_near: bool = False) -> dict[str, Fit]:
    """By preset. `or_near` gives those that come near, where none fits."""
    offered = [task for task in tasks.TASKS if task.preset]
    if index:
        seen, labels = f"{index.table.name} has a column `{index.kind}`", index.column("label")
        is_inspected = "mask" in index.columns and bool(good_among(list(set(labels)), survey.data))
        truth = "value" if index.kind == "label" and measurements(labels, "label") and not index.is_ours else index.kind
        seen += ", and good images" * is_inspected
        alike = (task for task in offered if task.learns_first_class == is_inspected)
        return {task.preset: Fit(task.kind, seen) for task in alike if is_inspected or task.truth == truth}
    found: dict[str, Fit] = {}
    for kind, task in {task.kind: task for task in offered}.items():
        own = Survey(
            survey.config.with_data(kind=kind, strict=False), survey.scratch, survey.files, excluded=survey.excluded
        )
        try:
            layouts.examine(own)
        except InputError as error:
            found[task.preset] = Fit(kind, str(error), is_near=True)
            continue
        for layout, finding in sorted(own.findings.items(), key=lambda item: item[1].read is not None):
            if finding.rank >= task.learns_first_class and _holds(layout, finding, own):
                is_near = finding.read is None and not finding.pairs
                found[FOR_ARRAYS if layout == "arrays" else task.preset] = Fit(
                    kind, finding.seen, is_near, finding.rank
                )
    best = max((fit.rank for fit in found.values()), default=0)
    fits = {name: fit for name, fit in found.items() if not fit.is_near and fit.rank == best}
    return fits or (dict(list(found.items())[:1]) if or_near else {})


def check_halves(survey: Survey) -> None:
    """Any image can be cut in half, so that reading stands only if no other preset has a better one."""
    finding = survey.findings.get("side_by_side")
    is_doubtful = finding and finding.read and not survey.data.layout and not _are_side_by_side(survey)
    if is_doubtful and any(fit.kind != survey.data.kind for fit in fitting(survey).values()):
        survey.doubt("The images seem to be no pairs. If each holds two side by side, set data.layout=side_by_side.")


def _holds(layout: str, finding: Finding, survey: Survey) -> bool:
    """Whether the pixels bear out what the names suggest."""
    if layout == "side_by_side":
        return bool(finding.read and (survey.data.layout or _are_side_by_side(survey)))
    if layout == "class_folders" and finding.read:
        named = set(map(sides.plain_side, class_folders.sort_folders(survey).classes))
        return not (named == {sides.INPUT, sides.TARGET} and _pair_up(survey))
    if not finding.pairs:
        return bool(finding.read or finding.is_near)
    looks = ((_look(first, survey), _look(second, survey)) for first, second in _sample(finding.pairs))
    pairs = [(first, second) for first, second in looks if first is not None and second is not None]
    if finding.read:
        is_called_mask = bool(re.search("mask|segment", finding.pairs[0][1].name.lower()))
        is_mask = _mostly([_is_flat(target) for _, target in pairs]) or (is_called_mask and not _are_alike(pairs))
        return is_mask == survey.task.has_masks()
    if _mostly([_is_flat(first) != _is_flat(second) for first, second in pairs]):
        return survey.task.has_masks()
    is_worded = all(not PAIR_WORDS.isdisjoint(words(posixpath.dirname(file.name))) for file in finding.pairs[0])
    return not survey.task.has_masks() and (is_worded or _are_alike(pairs))


def _pair_up(survey: Survey) -> bool:
    return 2 * len({picture.stem for picture in survey.pictures}) <= 1.2 * len(survey.pictures)


def _are_side_by_side(survey: Survey) -> bool:
    (height, width), ratios = survey.data.height_width, []
    for picture in _sample(survey.pictures):
        with contextlib.suppress(UnreadableImageError, OSError):
            size = decoding.upright_size(picture.file.read())
            ratios.append(size[0] / size[1] / 2)
    return _mostly([min(abs(math.log(own / shape)) for shape in (1, width / height)) < SAME_SHAPE for own in ratios])


def _sample(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: len(items) // SAMPLE + 1]


def _mostly(flags: list[bool]) -> bool:
    return 4 * sum(flags) >= 3 * len(flags) > 0


def _look(file: SourceFile, survey: Survey) -> np.ndarray | None:
    """A small copy, with a number for each colour."""
    with contextlib.suppress(UnreadableImageError, OSError):
        samples = decoding.decode(
            file.read(), name=file.name, max_megapixels=survey.config.limits.max_megapixels
        ).samples
        return np.asarray(geometry.resize(samples, (64, 64), "nearest").mean(axis=2))
    return None


def _is_flat(pixels: np.ndarray) -> bool:
    """As a mask is: a few values, or mostly black and white, in large areas."""
    is_binary = np.mean((pixels < 8) | (pixels > 255 - 8) & (pixels <= 255)) > 0.9
    return bool(
        is_binary or (len(np.unique(pixels)) <= MOST_MASK_VALUES and np.mean(pixels[1:] == pixels[:-1]) > LEAST_FLAT)
    )


def _are_alike(pairs: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    with np.errstate(invalid="ignore", divide="ignore"):
        return _mostly([bool(abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) > LEAST_CORRELATION) for a, b in pairs])
