"""Splits given as lists of names, as in Pascal VOC's ImageSets/Segmentation/train.txt."""

import collections
import re

from configs.errors import InputError
from pipeline.sources.file_lists import PictureIndex
from pipeline.sources.folders import Folder, name_parts, show_folder, some
from pipeline.sources.items import SPLIT_NAMES, Contents, Rejection, SourceFile
from pipeline.sources.splits import split_named
from pipeline.sources.survey import Survey

LIST_NAME = re.compile(rf"^(trainval|{'|'.join(SPLIT_NAMES)})([_-]?(list|files|images|ids))?\.txt$", re.IGNORECASE)


def apply_lists(contents: Contents, survey: Survey) -> None:
    wanted = survey.data.split_lists
    lists = [file for file in survey.named(LIST_NAME) if file.name not in survey.used or wanted]
    # Pascal VOC keeps lists for each of its tasks and classes.
    survey.used.update(file.name for file in survey.files if re.search(r"(^|/)ImageSets/.*\.txt$", file.name))
    if wanted is False or (not wanted and any(example.split != "train" for example in contents.examples)):
        survey.used.update(file.name for file in lists)
        return
    by_folder = collections.defaultdict(list)
    for file in lists:
        folder = name_parts(file)[:-1]
        path = "/".join(folder) or "."
        if not wanted or f"/{path}".endswith(f"/{wanted.strip('/')}"):
            by_folder[folder].append(file)
    found = _useful(by_folder, contents, survey)
    usual = "Main" if contents.truth == "boxes" else "Segmentation"
    found = {folder: splits for folder, splits in found.items() if folder[-1:] == (usual,)} or found
    if not found:
        if wanted:
            raise InputError(f"data.split_lists is {wanted}, but no train.txt there names the examples. Check it.")
        return
    where = some(map(show_folder, found))
    if len(found) > 1:
        raise InputError(f"{where} each hold lists of splits. Choose one with data.split_lists, or set it to false.")
    (splits,) = found.values()
    survey.used.update(file.name for file in lists)
    examples, contents.examples = contents.examples, []
    for example in examples:
        file = example.files[0]
        named = splits.get(file.name, set())
        given = (named - {"trainval"}) or {"train" for _ in named}
        if len(given) == 1:
            contents.examples.append(example._replace(split=min(given)))
        else:
            reason = (
                f"the lists in {where} put it in {' and '.join(sorted(given)) or 'no split'} (see data.split_lists)"
            )
            contents.rejected.append(Rejection(file.name, example.id, "", reason))
    contents.reading += f"; splits from the lists in {where}"


def _useful(
    by_folder: dict[Folder, list[SourceFile]], contents: Contents, survey: Survey
) -> dict[Folder, dict[str, set[str]]]:
    """For each folder whose lists part the examples, the lists that name each file."""
    if not by_folder:
        return {}
    first_files = {example.files[0].name for example in contents.examples}
    index = PictureIndex([picture for picture in survey.pictures if picture.file.name in first_files], survey.data)
    found = {}
    for folder, files in by_folder.items():
        splits = collections.defaultdict(set)
        for file in files:
            split = "trainval" if "trainval" in file.base_name.lower() else split_named(file.base_name) or "train"
            for line in filter(None, map(str.strip, file.text(survey.data.text_encoding).splitlines())):
                # A name may have spaces in it, or other columns after it.
                pictures = index.find(line, folder, None) or index.find(line.split()[0], folder, None)
                if len(pictures) == 1:
                    splits[pictures[0].file.name].add(split)
        if 2 * len(splits) >= len(first_files) and set().union(*splits.values()) & {"val", "test"}:
            found[folder] = dict(splits)
    return found
