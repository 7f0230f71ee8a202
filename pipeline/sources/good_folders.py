"""The layout of good images, alone or beside defective ones and their masks, as in MVTec AD."""

import collections
import functools
import re
from collections.abc import Iterator

from configs.errors import InputError
from pipeline.sources.folders import Folder, Picture, shared_depth, some, words
from pipeline.sources.groups import is_id_title
from pipeline.sources.items import Contents, Rejection
from pipeline.sources.labelling import Labelled, add_labelled
from pipeline.sources.splits import UNLABELLED, find_places, is_filler, split_named
from pipeline.sources.survey import Finding, Survey
from pipeline.tasks.anomaly import names
from pipeline.tasks.anomaly.names import GOOD

MASK_FOLDER = re.compile(r"(.* )?(masks?|gt|ground ?truth|annotations?|segmentations?)( images)?")
MASK_MARK = re.compile(r"[_\-. ](mask|gt|label|seg|segmentation)$|^(mask|gt)[_-]", re.IGNORECASE)
FEW_DEFECTS = 10  # With more of them, and some to learn from, a classifier is the usual choice.


def set_masks_aside(survey: Survey) -> None:
    """A mask is named as one, or is a PNG beside a JPEG, and an image has its name or its neighbours'."""
    pictures, wrapping = survey.pictures, shared_depth(own.folder for own in survey.pictures)
    photos = {(own.folder, own.stem) for own in pictures if own.file.name.lower().endswith((".jpg", ".jpeg"))}
    is_marked = functools.cache(lambda folder: any(map(_is_for_masks, folder[wrapping:])))

    def may_be_mask(own: Picture) -> bool:
        is_twin = (own.folder, own.stem) in photos and own.file.name.lower().endswith(".png")
        return is_twin or is_marked(own.folder) or bool(MASK_MARK.search(own.stem))

    stems = {own.stem for own in pictures if not may_be_mask(own)}
    masks = {own for own in pictures if may_be_mask(own) and MASK_MARK.sub("", own.stem) in stems}
    folders = {own.folder for own in masks if is_marked(own.folder)}
    masks |= {own for own in pictures if own.folder in folders or (masks and own.stem.lower().endswith("mask"))}
    survey.masks, survey.pictures = ([own for own in pictures if (own in masks) == side] for side in (True, False))


def examine(survey: Survey) -> Finding | None:
    table, (labels, by_folders) = survey.findings.get("table"), _labels(survey)
    if table and table.read and not table.is_sure and (by_folders or is_id_title(table.seen.split("`")[-2])):
        del survey.findings["table"]  # Its one column says something else.
    elif (table and (table.read or (table.is_near and not by_folders))) or survey.data.label_pattern:
        return None
    good = names.good_among(list(set(labels.values()) - {"", UNLABELLED}), survey.data)
    places = find_places((own.folder for own in labels), survey.data)
    splits = [places[own.folder].split for own, label in labels.items() if label not in ("", UNLABELLED, *good)]
    is_one_sided = sum(split in (None, "train") for split in splits) < FEW_DEFECTS or bool(survey.masks)
    is_meant = is_one_sided if by_folders else bool(good and splits and all(_from_name(own.stem) for own in labels))
    seen = f"the images in {some(sorted(good))} are good ones" if by_folders else "the files' names tell good from bad"
    return Finding(seen, read=functools.partial(_read, survey, labels), rank=int(is_meant))


def settle(contents: Contents, survey: Survey) -> None:
    """After any layout: gives examples their masks, and checks that some are good."""
    classes, counts = contents.classes, collections.Counter(own.label for own in contents.examples)
    if contents.truth == "labels":
        raise InputError("Each image needs one label: good, or its kind of defect. Check data.label_column.")
    if not names.good_among(classes, survey.data):
        if classes[0].lower() not in ("0", "false", "no") or 2 * counts[0] <= counts.total():
            raise InputError(
                f"Nothing says which of the classes {some(classes, 8)} are good. List them in data.good_classes. If "
                "every image is good, list them all."
            )
        contents.notes.append(f"The commonest label, {classes[0]}, is taken for good. data.good_classes confirms it.")
        contents.classes = (GOOD, *classes[1:])
    if unknown := {own.casefold() for own in survey.data.good_classes or ()} - {GOOD, *map(str.casefold, classes)}:
        raise InputError(
            f"data.good_classes names {some(sorted(unknown))}, but there are {some(classes, 8)}. Check it."
        )
    good, by_name = names.good_among(contents.classes, survey.data), {own.file.name: own for own in survey.pictures}
    rows = collections.defaultdict(list)
    for row, example in enumerate(contents.examples if survey.masks else ()):
        rows[by_name[example.files[0].name].stem].append(row)

    def candidates(mask: Picture) -> Iterator[tuple[tuple[int, bool], int]]:
        """Rows, with how close each lies. A mask under masks/crack is never a good image's."""
        kinds = {name for name in mask.folder if not (_is_for_masks(name) or is_filler(name) or split_named(name))}
        for row in rows[MASK_MARK.sub("", mask.stem)]:
            example = contents.examples[row]
            folders, is_bad = (
                set(by_name[example.files[0].name].folder),
                contents.classes[example.label or 0] not in good,
            )
            if is_bad or kinds <= folders:
                yield (len(folders.intersection(mask.folder)), is_bad), row

    unused = []
    for mask in survey.masks:
        ranked = sorted(candidates(mask), reverse=True)
        if not ranked or (ranked[1:] and ranked[1][0] == ranked[0][0]) or contents.examples[ranked[0][1]].files[1:]:
            unused.append(mask.file.name)
        else:
            own = contents.examples[ranked[0][1]]
            contents.examples[ranked[0][1]] = own._replace(files=(*own.files, mask.file))
    contents.reading += f"; {len(survey.masks) - len(unused):,} masks" * bool(survey.masks)
    contents.notes += [f"The masks {some(unused)} fit no one image, and are not used."] * bool(unused)


def _labels(survey: Survey) -> tuple[dict[Picture, str], bool]:
    """Each image's label, which is empty where it cannot be told, and whether a folder is named as good."""
    places = find_places((own.folder for own in survey.pictures), survey.data)
    paths = {folder: place.above + place.below for folder, place in places.items()}
    paths = {f: tuple(n for n in own if not (is_filler(n) and not n.isdecimal())) for f, own in paths.items()}
    wrapping = shared_depth(paths.values())
    paths = {folder: own[wrapping:] for folder, own in paths.items()}
    good = names.good_among(list({name for own in paths.values() for name in own}), survey.data)
    if not any(paths.values()) and any(places[f].below and names.good_among(f[-1:], survey.data) for f in places):
        paths, good = dict.fromkeys(paths, (GOOD,)), {GOOD}  # Every split has nothing else.
    homes = {own[: own.index(name)] for own in paths.values() for name in own if name in good}

    def of_folder(path: Folder) -> str:
        beside = (path[depth] for depth in reversed(range(len(path))) if path[:depth] in (homes or {()}))
        return next((name for name in path if name in good), next(beside, ""))

    by_folder = {folder: of_folder(path) for folder, path in paths.items()}
    if not good and all(not re.search(r"[^\W\d_]", own) for own in by_folder.values()):
        by_folder = dict.fromkeys(by_folder, "")  # Such as dates.
    by_name = {} if good else {own: _from_name(own.stem) for own in survey.pictures}
    classed = {places[folder].split or "train" for folder, label in by_folder.items() if label in good}
    has_good_names = GOOD in by_name.values()

    def label(picture: Picture) -> str:
        split = places[picture.folder].split or "train"
        if split == UNLABELLED:
            return UNLABELLED
        if (has_good_names or not by_folder[picture.folder]) and by_name.get(picture):
            return by_name[picture]
        if by_folder[picture.folder] or split in classed or has_good_names:
            return by_folder[picture.folder]
        return GOOD if split == "train" else UNLABELLED

    return {own: label(own) for own in survey.pictures}, bool(good)


def _is_for_masks(folder: str) -> bool:
    return bool(MASK_FOLDER.fullmatch(" ".join(words(folder))))


def _from_name(stem: str) -> str:
    own = names.words_of(stem)
    return GOOD if names.is_good(own) else names.defect_in(own) or ""


def _read(survey: Survey, labels: dict[Picture, str]) -> Contents:
    contents, found = Contents(reading="labels from the names of folders and files"), []
    places = find_places((own.folder for own in labels), survey.data)
    for picture, label in labels.items():
        if label == UNLABELLED:
            contents.unlabelled.append(picture.file)
        elif label:
            found.append(Labelled(picture.id, places[picture.folder].split or "train", picture.file, (label,)))
        else:
            reason = "neither its folder nor its name says whether it is good (see data.label_pattern)"
            contents.rejected.append(Rejection(picture.file.name, picture.id, "", reason))
    return add_labelled(contents, found, survey) if found else contents
