"""Files that belong to no layout, and would mislead one: they are set aside first, each with a note."""

import collections
import posixpath
import re

from pipeline.formats import recognition
from pipeline.sources import pair_layouts, sides
from pipeline.sources.folders import Folder, show_folder, words
from pipeline.sources.sides import INPUT, TARGET
from pipeline.sources.splits import split_named
from pipeline.sources.survey import Survey

MASK_MARK = re.compile(r"[_-](?:mask|segmentation|seg)(?:_\d)?", re.IGNORECASE)
_MASK_NAME = re.compile(f"(.+){MASK_MARK.pattern}", re.IGNORECASE)


def note_unread_formats(survey: Survey) -> None:
    pictured = {picture.file.name for picture in survey.pictures}
    names = collections.defaultdict(list)
    for name in (file.name for file in survey.files if file.name not in pictured):
        if kind := recognition.UNREAD_SUFFIXES.get(posixpath.splitext(name)[1].lower()):
            names[kind].append(name)
    for kind, found in names.items():
        survey.notes.append(f"{len(found):,} files were passed over, such as {found[0]}: {recognition.not_read(kind)}.")


def set_copies_aside(survey: Survey) -> None:
    """Downloads often hold themselves twice, as in flowers/daisy and flowers/flowers/daisy."""
    content: dict[Folder, set[tuple[str, str]]] = collections.defaultdict(set)
    for picture in survey.pictures:
        content[picture.folder].add((picture.stem, picture.file.checksum or picture.file.name))
    inside = collections.defaultdict(list)
    for folder in content:
        for depth in range(1, min(len(folder), 4)):
            inside[folder[:depth]].append(folder)
    copies: set[Folder] = set()
    for top, folders in sorted(inside.items()):
        # A val/ that copies its neighbours is a leak, which is reported as one.
        may_be_copy = len(folders) > 1 and not split_named(top[-1]) and copies.isdisjoint(folders)
        if may_be_copy and all(content[f] == content.get(top[:-1] + f[len(top) :]) for f in folders):
            copies.update(folders)
            survey.notes.append(f"{show_folder(top)} is a copy of the folders beside it, and was passed over.")
    survey.pictures = [picture for picture in survey.pictures if picture.folder not in copies]


def set_masks_aside(survey: Survey) -> None:
    """To a classifier, masks are neither a class nor examples of one."""
    folders = _mask_folders(survey)
    masks = {picture for picture in survey.pictures if picture.folder in folders}
    marked = [(picture, match[1]) for picture in survey.pictures if (match := _MASK_NAME.fullmatch(picture.stem))]
    if marked:
        names = {(picture.folder, picture.stem) for picture in survey.pictures}
        masks.update(picture for picture, stem in marked if (picture.folder, stem) in names)
    photos = {(own.folder, own.stem) for own in survey.pictures if own.file.name.lower().endswith((".jpg", ".jpeg"))}
    pngs = [own for own in survey.pictures if own.file.name.lower().endswith(".png")]
    twins = [own for own in pngs if (own.folder, own.stem) in photos]
    masks.update(twins if 2 * len(twins) > len(photos) else ())  # A few are only clashes of names.
    if masks:
        survey.pictures = [picture for picture in survey.pictures if picture not in masks]
        survey.notes.append(
            f"{len(masks):,} files such as {min(masks).file.name} are masks of others, and were passed over. "
            "--config=masks trains on them, and data.layout=class_folders takes them for examples."
        )


def _mask_folders(survey: Survey) -> set[Folder]:
    def is_known(each: sides.SidedFolder) -> bool:
        if not each.series or sides.plain_side(each.series[-1]) is not None:
            return False
        # Beside mask_images, clean_images is a class.
        says_only_images = all(word in sides.NEUTRAL_WORDS for name in each.series for word in words(name))
        return set(each.series).isdisjoint(survey.data.classes or ()) and (each.side != INPUT or says_only_images)

    sided = sides.worded_folders({picture.folder for picture in survey.pictures}, survey.data)
    known = {folder: each for folder, each in sided.items() if is_known(each)}
    masks = {folder for folder, each in known.items() if each.side == TARGET}
    is_paired = masks and pair_layouts.best_pairing(pair_layouts.folder_halves(known, survey), is_plain=False)
    return masks if is_paired else set()
