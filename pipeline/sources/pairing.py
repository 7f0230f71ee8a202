"""Pairs each input with its target, or each image with its mask, by name and never by position."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources import drawn_masks, sides
from pipeline.sources.folders import Folder, Picture, show_folder, some
from pipeline.sources.items import Contents, FileExample, Rejection
from pipeline.sources.labelling import in_order
from pipeline.sources.sides import INPUT, TARGET
from pipeline.sources.splits import NO_SPLIT, SPLIT_WORDS, UNLABELLED
from pipeline.sources.survey import Survey

Marks = tuple[re.Pattern[str] | None, re.Pattern[str] | None]  # What to take off an input's name, and off a target's.


class Half(NamedTuple):
    picture: Picture
    side: int
    split: str | None
    start: str  # Of its id: the folders that both halves share.
    stem: str
    series: Folder = ()  # The folders and the mark that tell its side.
    layer: str = ""  # What a mask's name has beyond its image's, which may be its class.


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
        stem, layer = half.stem[: match.start()] + half.stem[match.end() :], match[0].lower().partition("mask_")[2]
        return half._replace(stem=stem, series=(*half.series, match[0]), layer=layer)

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
            layer = half.layer + half.start * (half.start != other.start)
            moved.append(half._replace(split=other.split, start=other.start, layer=layer) if is_same_split else half)
        yield moved


def with_layers(halves: list[Half]) -> list[Half]:
    """Gives a mask with no image of its name to the one whose name starts its own, or that is alone in its folder."""
    inputs = {_key(half) for half in halves if half.side == INPUT}
    owners = collections.defaultdict[object, list[Half]](list)
    for half in (half for half in halves if half.side == INPUT):
        for key in {half.stem, half.start + half.stem, half.start} - {""}:
            owners[half.split, key.casefold()].append(half)

    def adopted(mask: Half) -> Half:
        ends = [len(mask.stem), *reversed([match.start() for match in re.finditer(r"[_\-. ]", mask.stem)])]
        keys = [(start + mask.stem[:end], end) for end in ends for start in (mask.start, "")] + [(mask.start, 0)]
        for key, end in keys:
            # By its bare name only below the image's own folder: a/1.png is never the mask of b/1.jpg.
            if len(found := owners.get((mask.split, key.casefold()), [])) == 1 and mask.start.startswith(
                found[0].start
            ):
                layer = mask.start.removeprefix(found[0].start) + mask.stem[end:] + mask.layer
                return mask._replace(start=found[0].start, stem=found[0].stem, layer=layer)
        return mask

    return [half if half.side == INPUT or _key(half) in inputs else adopted(half) for half in halves]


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
    groups, is_mask = collections.defaultdict(list), survey.task.has_masks()
    for half in with_layers(halves) if is_mask else halves:
        groups[_key(half)].append(half)
    combines = is_mask and survey.data.several_masks
    _refuse_rivals(list(groups.values()), survey)
    layered, unmasked = list[tuple[FileExample, list[Half]]](), list[FileExample]()
    with_targets = {half.split for half in halves if half.side == TARGET}
    for whole in groups.values():
        whole.sort(key=lambda half: (half.side, half.start + half.stem))
        # IMG_1 pairs with img_1, unless letter case is all that tells several files apart.
        is_pair = [half.side for half in whole] == [INPUT, *[TARGET] * (len(whole) - 1 if combines else 1)]
        names = [None] if is_pair else sorted({half.start + half.stem for half in whole})
        for group in ([half for half in whole if name in (None, half.start + half.stem)] for name in names):
            first, found = group[0], [half.side for half in group]
            name, split = (first.start + first.stem).rstrip("/") or first.picture.stem, first.split or "train"
            files = tuple(half.picture.file for half in group)
            is_optional = first.split not in with_targets or not every_input_has_one
            if split == UNLABELLED or (is_optional and TARGET not in found):
                contents.unlabelled += files
            elif is_mask and found == [INPUT]:
                unmasked.append(FileExample(name, split, files))
            elif combines and is_pair:
                layered.append((FileExample(name, split, files), group[1:]))
            elif found == [INPUT, TARGET]:
                contents.examples.append(FileExample(name, split, files))
            else:
                reason = _reason(group, survey)
                contents.rejected += [Rejection(file.name, name, split, reason) for file in files]
    if layered:
        classes = _layer_names([mask for _, own in layered for mask in own]) if combines == "classes" else {}
        named = [(example, [classes.get(mask, "object") for mask in own]) for example, own in layered]
        drawn_masks.add_layered(contents, named, survey)
    drawn_masks.add_unmasked(contents, unmasked, "it has no partner: no mask has its name", survey)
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
    # LabelMe writes label_viz.png beside label.png.
    if drawings := {h for h in halves if re.search(r"(label|mask)[_-](viz|vis|overlay)$", h.stem) and h.side == INPUT}:
        contents.notes.append(f"{len(drawings):,} drawings such as {min(drawings).picture.file.name} were passed over.")
        halves = [half for half in halves if half not in drawings]
    if lesser and lesser != series:
        aside = [half for half in halves if half.side == TARGET and half.series in lesser]
        contents.notes.append(
            f"{len(aside):,} files in {describe(aside, TARGET)} were passed over. "
            "data.target_folder or data.target_affix chooses them."
        )
        halves = [half for half in halves if half.side == INPUT or half.series not in lesser]
    if blank := {h for h in halves if h.side == TARGET and h.split == "test" and "_gtFine_" in h.picture.stem}:
        contents.notes.append(f"Cityscapes' {len(blank):,} masks for test are blank, and were passed over.")
    return [half for half in halves if half not in blank]


def _layer_names(masks: list[Half]) -> dict[Half, str]:
    """Each mask's class: the words of its folders and its name that tell it from the others."""
    found = {mask: re.findall(r"[^\W_]+", " ".join((*mask.series, mask.layer))) for mask in masks}
    plain = set.intersection(*map(set, found.values()))
    plain |= {word for own in found.values() for word in own if word.lower() in (*sides.MASK_WORDS, *SPLIT_WORDS)}
    kept = {mask: [word for word in dict.fromkeys(own) if word not in plain] for mask, own in found.items()}
    return {
        mask: " ".join([word for word in own if not word.isdigit()] or own) or "object" for mask, own in kept.items()
    }


def _refuse_rivals(groups: list[list[Half]], survey: Survey) -> None:
    is_mask, paired = survey.task.has_masks(), [own for own in groups if any(h.side == TARGET for h in own)]
    layers = (
        " If each is a part of its image's mask, set data.several_masks to union for one class, or to classes to name "
        "a class after each folder or ending."
    )
    for side, name in ((INPUT, "input"), (TARGET, "target"))[: 1 if is_mask and survey.data.several_masks else 2]:
        contested = [own for own in groups if len({(h.series, h.layer) for h in own if h.side == side}) > 1]
        if 5 * len(contested) > len(paired) or (contested and is_mask and side == TARGET):
            raise InputError(
                f"{some(half.picture.file.name for half in contested[0] if half.side == side)} could each hold the "
                f"{name}s. Choose with data.{name}_folder or data.{name}_affix.{layers * (is_mask and side == TARGET)}"
            )
    named = {re.sub(r"[\W\d_]", "", half.layer): half for own in paired for half in own if half.side == TARGET}
    if is_mask and not survey.data.several_masks and len(named.keys() - {""}) > 1:
        raise InputError(
            f"{some(half.picture.file.name for half in named.values())} may be masks of different classes.{layers}"
        )
