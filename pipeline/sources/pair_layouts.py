"""The layouts of pairs and of masks: two folders, marked names in one folder, or two images in one file."""

import collections
import functools
import re
from collections.abc import Iterator

from pipeline.sources import pairing, sides
from pipeline.sources.folders import Folder, shared_depth, show_folder, some
from pipeline.sources.items import Contents, FileExample, Rejection, SourceFile
from pipeline.sources.labelling import add_examples, id_starts
from pipeline.sources.pairing import Half
from pipeline.sources.sides import INPUT, TARGET, SidedFolder
from pipeline.sources.splits import NO_SPLIT, UNLABELLED, find_places
from pipeline.sources.survey import Finding, Survey

FOLDER_CURE = "Say which is which with data.input_folder and data.target_folder."
AFFIX_CURE = "Say how their names end or start with data.input_affix and data.target_affix."
ENOUGH = 0.5


def examine_two_folders(survey: Survey) -> Finding:
    data, folders = survey.data, {picture.folder for picture in survey.pictures}
    sided = sides.plain_folders(folders)
    is_given = bool(data.input_folder or data.target_folder)
    is_mask = survey.task.has_masks()
    is_plain = not (is_mask or is_given) and {INPUT, TARGET} <= {each.side for each in sided.values()}
    if not is_plain:
        sided = sides.worded_folders(folders, data)
    found = {each.side for each in sided.values()}
    for side, key, given in ((INPUT, "input", data.input_folder), (TARGET, "target", data.target_folder)):
        if given and side not in found:
            known = some(sorted(map(show_folder, folders)), 8)
            return Finding(f"data.{key}_folder is {given}, but the images are in {known}", FOLDER_CURE, is_near=True)
    # One side may have no name of its own, as CamVid's train/ beside trainannot/.
    unnamed_side = TARGET if data.input_folder else INPUT
    attempts = [sided]
    if None in found and not is_plain and not (data.input_folder and data.target_folder):
        attempts.append(
            {f: each._replace(side=unnamed_side) if each.side is None else each for f, each in sided.items()}
        )
    for attempt in attempts if (TARGET in found or is_given) else ():
        if halves := best_pairing(folder_halves(attempt, survey), is_plain=is_plain, has_layers=is_mask):
            seen = f"{pairing.describe(halves, INPUT)} and {pairing.describe(halves, TARGET)} hold the same names"
            return Finding(
                seen, read=functools.partial(_read_folders, halves, attempt, survey, is_plain), pairs=_pairs(halves)
            )
    if {INPUT, TARGET} <= found:
        first = [next(p.file.name for p in survey.pictures if sided[p.folder].side == s) for s in (INPUT, TARGET)]
        seen = f"few files have a partner of the same name in the other folder, as with {first[0]} and {first[1]}"
        return Finding(seen, AFFIX_CURE, is_near=True)
    if twins := _twin_folders(survey):
        namesakes = collections.defaultdict(list)
        for picture in survey.pictures:
            namesakes[picture.stem, tuple(name for name in picture.folder if name not in twins)].append(picture.file)
        pairs = [(own[0], own[1]) for own in namesakes.values() if len(own) > 1]
        return Finding(f"the folders {some(twins)} hold the same names", FOLDER_CURE, is_near=True, pairs=pairs)
    if all(any(sides.plain_side(name) is not None for name in folder) for folder in folders):
        seen = f"{survey.pictures[0].file.name} is one half of a pair, but there is no folder for the other half"
        return Finding(seen, "Pass the folder that holds both A and B, or input and target.", is_near=True)
    usual = _noun(survey) + ", or A and B" * (not survey.task.has_masks())
    return Finding(f"no two folders are named like {usual}", FOLDER_CURE)


def examine_marked_names(survey: Survey) -> Finding:
    data = survey.data
    places = find_places((picture.folder for picture in survey.pictures), data)
    starts = id_starts(places)
    wholes = [Half(p, INPUT, places[p.folder].split, starts[p.folder], p.stem) for p in survey.pictures]
    for halves in _marked_attempts(wholes, survey):
        share = pairing.paired_share(halves)
        if share < ENOUGH and survey.task.has_masks() and all(h.series for h in halves if h.side == TARGET):
            share = pairing.paired_share(pairing.with_layers(halves))
        # A few names that happen to end in _b don't make pairs of side-by-side files.
        is_usual = "side_by_side" not in survey.task.layouts or 5 * sum(half.side == TARGET for half in halves) >= len(
            halves
        )
        if share >= ENOUGH and is_usual:
            targets = pairing.describe(halves, TARGET) if not data.target_affix else f"`{data.target_affix}`"
            contents = Contents(reading=f"{_noun(survey)} paired by name, as in {_example(halves)}")
            read = functools.partial(pairing.read_halves, halves, contents, survey)
            return Finding(f"files named like {targets} lie beside their partners", read=read, pairs=_pairs(halves))
    if endings := _twin_endings(wholes):
        return Finding(f"names come in twos, ending in {' and '.join(endings)}", AFFIX_CURE, is_near=True)
    return Finding("no names come in twos like 1.jpg and 1_mask.png, or 1_A.png and 1_B.png", AFFIX_CURE)


def examine_side_by_side(survey: Survey) -> Finding:
    if any(finding.read or finding.is_near for finding in survey.findings.values()):
        hint = "If each file does hold two images side by side, set data.layout=side_by_side."
        return Finding("the files seem to be halves of pairs", hint)
    return Finding(
        "no file has a partner, so each may hold a pair side by side",
        read=functools.partial(_read_side_by_side, survey),
    )


def _noun(survey: Survey) -> str:
    return " and ".join(f"{name}s" for name in survey.task.fields(survey.data, 0))


def _pairs(halves: list[Half]) -> list[tuple[SourceFile, SourceFile]]:
    inputs = {(half.split, half.start, half.stem): half.picture.file for half in halves if half.side == INPUT}
    targets = (((half.split, half.start, half.stem), half.picture.file) for half in halves if half.side == TARGET)
    return [(inputs[key], file) for key, file in targets if key in inputs]


def _example(halves: list[Half]) -> str:
    return " and ".join(file.name for file in next(iter(_pairs(halves)), [halves[0].picture.file]))


def folder_halves(sided: dict[Folder, SidedFolder], survey: Survey) -> list[Half]:
    sided = {folder: each for folder, each in sided.items() if each.side is not None}
    places = find_places((each.path for each in sided.values()), survey.data)
    has_splits = any(place.split for place in places.values())
    leads = [p.above[: each.lead] for each in sided.values() if (p := places[each.path]).split or not has_splits]
    wrapping = shared_depth(leads)
    starts = {path: "".join(f"{name}/" for name in p.above[wrapping:] + p.below) for path, p in places.items()}
    affixes = survey.data.input_affix, survey.data.target_affix
    halves = []
    for picture in survey.pictures:
        if (each := sided.get(picture.folder)) and each.side is not None:
            half = Half(picture, each.side, places[each.path].split, starts[each.path], picture.stem, each.series)
            halves.append(pairing.without_affix(half, affixes[each.side]))
    return [half for half in halves if half]


def best_pairing(halves: list[Half], *, is_plain: bool, has_layers: bool = False) -> list[Half] | None:
    """The halves under the strictest way to compare their names that pairs enough of them."""
    if len({half.side for half in halves}) < 2:
        return None
    for marks in [None, *pairing.marks_to_try(sides.FOLDER_TARGET_SUFFIX)]:
        unmarked = pairing.without_marks(halves, marks) if marks else halves
        for attempt in [unmarked] if is_plain else pairing.loosened(unmarked):
            if pairing.paired_share(attempt) >= ENOUGH:
                return attempt
    if has_layers and pairing.paired_share(layered := pairing.with_layers(halves)) >= ENOUGH:
        return layered
    return halves if is_plain and pairing.paired_share(halves) else None


def _read_folders(halves: list[Half], sided: dict[Folder, SidedFolder], survey: Survey, is_plain: bool) -> Contents:
    contents = Contents(reading=f"{_noun(survey)} paired by name, as in {_example(halves)}")
    others = [picture for picture in survey.pictures if sided[picture.folder].side is None]
    if is_plain:
        contents.rejected += [Rejection(p.file.name, p.id, "", "not in an A or B folder") for p in others]
    elif others:
        where = some(show_folder(picture.folder) for picture in others)
        contents.notes.append(f"{len(others):,} images in {where} are on neither side, and were passed over.")
    # Pascal VOC keeps the photos of all its tasks in one folder, and has masks for a few.
    is_voc = any(name.lower().startswith("segmentation") for each in sided.values() for name in each.series)
    is_voc &= any("JPEGImages" in folder for folder in sided)
    return pairing.read_halves(halves, contents, survey, every_input_has_one=not is_voc)


def _marked_attempts(wholes: list[Half], survey: Survey) -> Iterator[list[Half]]:
    data = survey.data
    if data.input_affix or data.target_affix:
        halves = []
        for whole in wholes:
            as_input = pairing.without_affix(whole, data.input_affix)
            as_target = pairing.without_affix(whole._replace(side=TARGET), data.target_affix)
            halves.append((as_target or as_input) if data.target_affix else (as_input or as_target))
        yield [half for half in halves if half]
        return
    for marks in pairing.marks_to_try(sides.TARGET_SUFFIX):
        if (pattern := marks[TARGET]) and any(is_target := [pattern.search(whole.stem) for whole in wholes]):
            halves_ = [w._replace(side=TARGET) if found else w for w, found in zip(wholes, is_target, strict=True)]
            yield pairing.without_marks(halves_, marks)
    if survey.task.has_masks():  # 1.jpg beside 1.png: a mask is lossless.
        yield [
            w._replace(side=TARGET, series=()) if w.picture.file.name.lower().endswith(".png") else w for w in wholes
        ]


def _twin_folders(survey: Survey) -> list[str]:
    """Neighbouring folders that mostly hold the same names, as blurred and sharp do."""
    places = find_places((picture.folder for picture in survey.pictures), survey.data)
    stems = collections.defaultdict(set)
    for picture in survey.pictures:
        stems[picture.folder].add(picture.stem)
    neighbours = collections.defaultdict(list)
    for folder, place in places.items():
        path = place.above + place.below
        for depth, name in enumerate(path):
            neighbours[depth, place.split, path[:depth], path[depth + 1 :]].append((name, folder))
    twins: dict[int, list[str]] = collections.defaultdict(list)
    for (depth, *_), alike in neighbours.items():
        counts = collections.Counter(stem for _, folder in alike for stem in stems[folder])
        twins[depth] += [name for name, folder in alike for stem in stems[folder] if counts[stem] > 1]
    # Many folders that each count from 1 are scenes or sessions, not sides.
    found = [names for names in twins.values() if len(names) > ENOUGH * len(survey.pictures) and len(set(names)) <= 6]
    return sorted(set(min(found, key=lambda names: len(set(names))))) if found else []


def _twin_endings(wholes: list[Half]) -> list[str]:
    """Two last words that nearly every name comes with, as in 1_noisy and 1_clean."""
    endings = collections.defaultdict(set)
    for whole in wholes:
        match = re.search(r"(?:^|[_\-. ])[A-Za-z]+$", whole.stem)
        endings[whole.split, whole.start, whole.stem[: match.start()] if match else whole.stem].add(match and match[0])
    counts = collections.Counter(frozenset(found) for found in endings.values() if len(found) == 2)
    for found, count in counts.most_common(1):
        if count > 1 and 2 * count > 0.8 * len(wholes):
            return sorted(f"`{ending}`" if ending else "nothing" for ending in found)
    return []


def _read_side_by_side(survey: Survey) -> Contents:
    contents = Contents(reading=f"two images side by side in each file, the input on the {survey.data.input_side}")
    places = find_places((picture.folder for picture in survey.pictures), survey.data)
    has_splits = any(place.split for place in places.values())
    starts = id_starts({folder: place for folder, place in places.items() if place.split or not has_splits})
    examples = []
    for picture in survey.pictures:
        split = places[picture.folder].split or "train"
        if picture.folder not in starts:
            contents.rejected.append(Rejection(picture.file.name, picture.id, "", NO_SPLIT))
        elif split == UNLABELLED:
            contents.unlabelled.append(picture.file)
        else:
            examples.append(FileExample(starts[picture.folder] + picture.stem, split, (picture.file,)))
    add_examples(contents, examples)
    return contents
