"""The layout whose file names hold the labels, as in cat.12.jpg."""

import collections
import functools
import re

from pipeline.sources.folders import plain_text, some, words
from pipeline.sources.items import Contents, Rejection
from pipeline.sources.labelling import Labelled, add_labelled, id_starts, without_placeholders
from pipeline.sources.splits import FILLERS, SPLIT_WORDS, UNLABELLED, find_places
from pipeline.sources.survey import Finding, Survey

USUAL_PATTERN = r"^(.+?)[._ -]*\d+\.\w+$"
NOT_CLASSES = frozenset(
    {"dsc", "dscf", "dscn", "dji", "pxl", "gopr", "p", "pic", "photo", "picture", "screenshot", "frame", "scan", "copy"}
    | {"exp", "exposure", "cam", "camera", "left", "right", "aug", "orig", "original", "flip", "flipped", "rotated"}
)


def examine(survey: Survey) -> Finding:
    hint = "Set data.label_pattern to a regular expression whose first group takes the class from a file's name."
    pattern = re.compile(survey.data.label_pattern or USUAL_PATTERN)
    # The suggestion needs only a sample, and a long name would make its pattern slow.
    step = 1 if survey.data.label_pattern else len(survey.pictures) // 1000 + 1
    names = [plain_text(picture.file.base_name) for picture in survey.pictures[::step]]
    if survey.data.label_pattern:
        matches = list(map(pattern.search, names))
        if any(map(_label, matches)):
            return Finding("data.label_pattern is set", read=functools.partial(_read, survey, matches))
        return Finding(f"data.label_pattern matches no file's name, such as {names[0]}", hint)
    labels = collections.Counter(_label(pattern.search(name[:256])) or "" for name in names)
    # Advice is followed, so it is given only for plain words: no exposure, hash or camera's prefix.
    are_words = all(
        re.fullmatch(r"[^\W\d_]+([ _-][^\W\d_]+)*", own) and not _says_nothing(own) for own in labels if own
    )
    del labels[""]
    if are_words and 1 < len(labels) <= labels.total() / 2:
        hint += f" If {some(sorted(labels))} are what the model should tell apart, use '{USUAL_PATTERN}'"
        return Finding(f"the files' names start with {some(sorted(labels))}", hint, is_near=True)
    return Finding("data.label_pattern is not set", hint)


def _says_nothing(label: str) -> bool:
    return all(word in NOT_CLASSES or word in FILLERS or word in SPLIT_WORDS for word in words(label))


def _label(match: re.Match[str] | None) -> str | None:
    return match and match["label" if "label" in match.re.groupindex else min(1, match.re.groups)]


def _read(survey: Survey, matches: list[re.Match[str] | None]) -> Contents:
    contents = Contents(reading=f"labels from file names, by `{survey.data.label_pattern}`")
    places = find_places((picture.folder for picture in survey.pictures), survey.data)
    pairs = list(zip(survey.pictures, matches, strict=True))
    labelled = {picture.folder for picture, match in pairs if _label(match)}
    starts = id_starts({folder: places[folder] for folder in labelled if places[folder].split != UNLABELLED})
    separator = survey.data.label_separator
    found = []
    for picture, match in pairs:
        split = places[picture.folder].split or "train"
        if picture.folder not in starts:
            contents.unlabelled.append(picture.file)
        elif match and (label := _label(match)):
            names = tuple(filter(None, label.split(separator))) if separator else (label,)
            columns = tuple((name, value or "") for name, value in match.groupdict().items() if name != "label")
            found.append(Labelled(starts[picture.folder] + picture.stem, split, picture.file, names, columns))
        else:
            reason = "data.label_pattern does not match its name"
            contents.rejected.append(Rejection(picture.file.name, picture.id, split, reason))
    return add_labelled(contents, without_placeholders(found, contents, survey), survey)
