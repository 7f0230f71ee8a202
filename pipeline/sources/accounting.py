"""No file that may hold labels is passed over without a word. data.include and data.exclude leave files out."""

import collections
import fnmatch
import glob
import posixpath
import re
import shlex
from collections.abc import Callable

from configs.sections.layout import Layout
from pipeline.formats.recognition import is_named_like_image
from pipeline.sources.file_lists import PictureIndex
from pipeline.sources.folders import name_parts, plain_text, some
from pipeline.sources.items import Contents, SourceFile
from pipeline.sources.survey import Survey

UNREAD_TABLES = (".xls", ".xlsb", ".ods", ".numbers", ".feather", ".arrow", ".mat", ".pkl", ".csv.gz", ".sqlite")
_MAY_HOLD_LABELS = re.compile(
    r"\.([ct]sv|jsonl?|ndjson|geojson|xls[xm]|parquet|xml|manifest|txt|lst|list|dat|data|labels?|tab)$", re.IGNORECASE
)
_PLAIN_TEXT = re.compile(r"\.(txt|lst|list|dat|data)$", re.IGNORECASE)
_ABOUT_THE_SET = re.compile(
    r"^(read.?me|licen[cs]e|copying|notice|citation|credits|attributions?|authors|changelog|checksums?|md5sums?|sha\d+sums?)"
    r"(?![a-z])|^(dataset.(metadata|infos?)|features|package|croissant)\.json$|\.aux\.xml$",
    re.IGNORECASE,
)


def excluder(data: Layout, start: str = "") -> Callable[[str], bool]:
    """data.include chooses among the images only, so that it drops no file of labels unnoticed.

    `start` is a folder above all the files, whose own path excludes nothing.
    """
    if not (data.include or data.exclude):
        return lambda name: False
    included, excluded = _matcher(data.include or ("*",)), _matcher(data.exclude or ())
    return lambda name: excluded(name.removeprefix(start)) or (is_named_like_image(name) and not included(name))


def leave_out(survey: Survey) -> None:
    names, is_excluded = [file.name for file in survey.files], excluder(survey.data)
    survey.excluded = [file for file in survey.files if is_excluded(file.name)]
    if survey.excluded:
        survey.files = [file for file in survey.files if not is_excluded(file.name)]
        survey.notes.append(
            f"data.include and data.exclude leave out {some((own.name for own in survey.excluded), 2)}."
        )
    for key in ("include", "exclude"):
        for pattern in getattr(survey.data, key) or ():
            if not any(map(_matcher((pattern,)), names)):
                survey.notes.append(f"`{pattern}` in data.{key} matches no file. They are named like {some(names, 2)}.")


def candidates(survey: Survey) -> list[SourceFile]:
    """The files that may hold labels, by their names, and that nothing has used so far."""
    pictured = {picture.file.name for picture in survey.pictures}
    return [
        file
        for file in survey.files
        if (_MAY_HOLD_LABELS.search(file.name) or file.name.lower().endswith(UNREAD_TABLES))
        and not (file.name in pictured or file.name in survey.used or _ABOUT_THE_SET.search(file.base_name))
    ]


def unused(survey: Survey, contents: Contents | None = None) -> str:
    """A message about the files that may hold labels and were not used, or empty."""
    files = [file for file in candidates(survey) if file.path not in survey.streamed]
    index, stems = PictureIndex(survey.pictures if files else [], survey.data), {own.stem for own in survey.pictures}
    left_out = {name_parts(file)[-1] for file in survey.excluded} - stems

    def says_something(file: SourceFile) -> bool:
        if (stem := name_parts(file)[-1]) in stems or stem in left_out:  # It is about one image.
            return stem in stems
        text = file.head(survey.data.text_encoding)
        lines = [line.strip().strip('"') for line in text.splitlines() if line.strip()]
        if not lines or (
            contents and sum(map(index.has_name, lines)) >= max(len(lines) - 1, len(contents.examples), 1)
        ):
            return False  # It is empty, or only lists every example.
        return not _PLAIN_TEXT.search(file.name) or index.is_named_in(text) or len(lines) == len(survey.pictures) > 9

    names = [file.name for file in files if says_something(file)]
    if not names:
        return ""
    how = "If it is a table that names the images, data.label_table and data.file_column choose it."
    if names[0].lower().endswith(UNREAD_TABLES):
        how = "That format is not read: save it as .xlsx or CSV."
    return (
        f"{some(names)} may hold labels, and {'are' if names[1:] else 'is'} not used. {how} "
        f"To ignore {'them' if names[1:] else 'it'}, add {excluding(names, survey)}"
    )


def excluding(names: list[str], survey: Survey) -> str:
    """The flag that leaves these files out."""
    return shlex.quote(f"--set=data.exclude={','.join([*(survey.data.exclude or ()), *_patterns(names, survey)])}")


def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """A pattern matches a file or a folder at any depth, in any letter case."""
    globs = (plain_text(own).replace("\\", "/").replace("**/", "*").removeprefix("./").strip("/") for own in patterns)
    found = re.compile("|".join(fnmatch.translate(f"*/{own}/*") for own in globs) or "(?!)", re.IGNORECASE)
    return lambda name: bool(found.match(f"/{plain_text(name)}/"))


def _patterns(names: list[str], survey: Survey) -> list[str]:
    """Few patterns for these files, which match no file that is needed."""
    by_suffix, others = collections.defaultdict(list), {file.name for file in survey.files} - set(names)
    for name in names:
        by_suffix[posixpath.splitext(name)[1]].append(name)
    patterns = []
    for suffix, own in by_suffix.items():
        folders = {posixpath.dirname(name).rpartition("/")[2] for name in own}
        ending = posixpath.commonprefix([name[::-1] for name in own])[::-1].rpartition("/")[2]
        choices = [[f"*{_literal(ending)}"], [f"{_literal(folder)}/*{suffix}" for folder in sorted(folders)]]
        safe = (choice for choice in choices if len(own) > 2 and not any(map(_matcher(tuple(choice)), others)))
        patterns += next(safe, list(map(_literal, own)))
    return patterns


def _literal(name: str) -> str:
    return glob.escape(name).replace(",", "?")
