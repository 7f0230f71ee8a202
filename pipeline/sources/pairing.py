"""Pairs each input with its target, or each image with its mask, by name and never by position."""

import collections
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources import sides
from pipeline.sources.folders import Folder, Picture, show_folder, some
from pipeline.sources.items import Contents, FileExample, Rejection
from pipeline.sources.labelling import in_order
from pipeline.sources.sides import INPUT, TARGET
from pipeline.sources.splits import NO_SPLIT, UNLABELLED
from pipeline.sources.survey import Survey

Marks = tuple[re.Pattern[str] | None, re.Pattern[str] | None]  # What to take off an input's name, and off a target's.


class Half(NamedTuple):
    picture: Picture
    side: int
    split: str | None
    start: str  # Of its id: the folders that both halves share.
    stem: str
    series: Folder = ()  # The folders and the mark that tell its side.


def marks_to_try(target_suffix: re.Pattern[str]) -> list[Marks]:
    suffixes: list[Marks] = [(None, target_suffix), (sides.INPUT_SUFFIX, target_suffix), (sides.INPUT_SUFFIX, None)]
    return [*suffixes, (None, sides.TARGET_PREFIX), (sides.INPUT_PREFIX, sides.TARGET_PREFIX)]


def without_affix(half: Half, affix: str | None) -> Half | None:
    """None if its name neither ends nor starts with the affix, which may include the extension."""
    if not affix:
        return half
    for name in (half.stem, half.picture.file.base_name):
        if name.lower().endswith(affix.lower()):
            return half._replace(stem=name[: -len(affix)].rstrip("_-. "))
    is_prefix = half.stem.lower().startswith(affix.lower())
    return half._replace(stem=half.stem[len(affix) :].lstrip("_-. ")) if is_prefix else None


def without_marks(halves: list[Half], marks: Marks) -> list[Half]:
    def unmarked(half: Half) -> Half:
        pattern = marks[half.side]
        if not (match := pattern and pattern.search(half.stem)):
            return half
        return half._replace(
            stem=half.stem[: match.start()] + half.stem[match.end() :], series=(*half.series, match[0])
        )

    return list(map(unmarked, halves))


def loosened(halves: list[Half]) -> Iterator[list[Half]]:
    """The halves as they are; then, where only one side has subfolders or splits, by their names alone."""
    yield halves
    inputs = {half.stem.casefold(): half for half in halves if half.side == INPUT}
    is_flat = [len({(h.split, h.start) for h in halves if h.side == side}) for side in (INPUT, TARGET)]
    few = len({half.split for half in halves})
    if min(is_flat) <= few and len(inputs) == sum(half.side == INPUT for half in halves):
        moved = []
        for half in halves:
            other = inputs.get(half.stem.casefold(), half)
            is_same_split = None in (half.split, other.split) or half.split == other.split
            moved.append(half._replace(split=other.split, start=other.start) if is_same_split else half)
        yield moved


def paired_share(halves: list[Half]) -> float:
    """Of the names on the side that has fewer."""
    names = [{_key(half) for half in halves if half.side == side} for side in (INPUT, TARGET)]
    return len(names[INPUT] & names[TARGET]) / max(1, min(map(len, names)))


def read_halves(
    halves: list[Half], contents: Contents, survey: Survey, *, every_input_has_one: bool = True
) -> Contents:
    if any(half.split == "train" for half in halves):
        contents.rejected += [Rejection(h.picture.file.name, h.picture.id, "", NO_SPLIT) for h in halves if not h.split]
        halves = [half for half in halves if half.split]
    halves = _without_lesser(halves, contents)
    groups = collections.defaultdict(list)
    for half in halves:
        groups[_key(half)].append(half)
    _refuse_rivals(list(groups.values()))
    with_targets = {half.split for half in halves if half.side == TARGET}
    for whole in groups.values():
        whole.sort(key=lambda half: (half.side, half.start + half.stem))
        # IMG_1 pairs with img_1, unless letter case is all that tells several files apart.
        is_pair = [half.side for half in whole] == [INPUT, TARGET]
        names = [None] if is_pair else sorted({half.start + half.stem for half in whole})
        for group in ([half for half in whole if name in (None, half.start + half.stem)] for name in names):
            first, found = group[0], [half.side for half in group]
            name, split = (first.start + first.stem).rstrip("/") or first.picture.stem, first.split or "train"
            files = tuple(half.picture.file for half in group)
            is_optional = first.split not in with_targets or not every_input_has_one
            if split == UNLABELLED or (is_optional and TARGET not in found):
                contents.unlabelled += files
            elif found == [INPUT, TARGET]:
                contents.examples.append(FileExample(name, split, files))
            else:
                reason = _reason(group, survey)
                contents.rejected += [Rejection(file.name, name, split, reason) for file in files]
    contents.examples = in_order(contents.examples)
    return contents


def describe(halves: list[Half], side: int) -> str:
    """Where one side's files are, as in masks/ or *_mask."""
    return some(sorted({_show(half) for half in {h.series: h for h in halves if h.side == side}.values()}), 3)


def _show(half: Half) -> str:
    stem, mark = half.picture.stem, half.series[-1] if half.series else ""
    if stem != half.stem and mark and (stem.endswith(mark) or stem.startswith(mark)):
        return "/".join((*half.series[:-1], f"*{mark}" if stem.endswith(mark) else f"{mark}*"))
    return show_folder(half.series) if half.series else half.picture.file.name


def _key(half: Half) -> tuple[str | None, str]:
    return half.split, (half.start + half.stem).casefold()


def _reason(group: list[Half], survey: Survey) -> str:
    if len({half.side for half in group}) < len(group):
        return f"several files have this name: {some(half.picture.file.name for half in group)}"
    given, truth = survey.task.fields(survey.data, 0)
    return f"it has no partner: no {truth if group[0].side == INPUT else given} has its name"


def _without_lesser(halves: list[Half], contents: Contents) -> list[Half]:
    """SegmentationClass comes before SegmentationObject, and labelIds before color and instanceIds."""
    series = {half.series for half in halves if half.side == TARGET}
    lesser = set(filter(sides.is_lesser, series))
    if lesser and lesser != series:
        aside = [half for half in halves if half.side == TARGET and half.series in lesser]
        contents.notes.append(
            f"{len(aside):,} files in {describe(aside, TARGET)} were passed over. "
            "data.target_folder or data.target_affix chooses them."
        )
        halves = [half for half in halves if half.side == INPUT or half.series not in lesser]
    # Cityscapes' masks for test are blank, as its labels are kept secret.
    return [h for h in halves if not (h.side == TARGET and h.split == "test" and "_gtFine_" in h.picture.stem)]


def _refuse_rivals(groups: list[list[Half]]) -> None:
    for side, name in ((INPUT, "input"), (TARGET, "target")):
        contested = [group for group in groups if len({half.series for half in group if half.side == side}) > 1]
        if 5 * len(contested) > sum(any(half.side == TARGET for half in group) for group in groups):
            raise InputError(
                f"{describe(list(itertools.chain(*contested)), side)} could each hold the {name}s. "
                f"Choose with data.{name}_folder or data.{name}_affix."
            )
