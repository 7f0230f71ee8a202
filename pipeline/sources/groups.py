"""Finds the column that says which examples show the same patient, lesion or part."""

import collections
import re
from collections.abc import Sequence

from configs.errors import InputError
from pipeline.sources.folders import some, words
from pipeline.sources.items import Contents, FileExample
from pipeline.sources.survey import Survey

ID_WORDS = frozenset({"id", "uid", "uuid"})
SUBJECTS = frozenset({"patient", "subject", "participant", "specimen", "video", "group"})  # Ids with no other word.
PARTS = SUBJECTS | {"lesion", "case", "study"}
LEAST_IDS = 5  # Fewer values in a column such as site_id are kinds of example, which make slices and not groups.
UNKNOWN = frozenset({"", "na", "n/a", "nan", "none", "null", "unknown"})
_SUBJECT_FOLDER = re.compile(r"^((?:.*?/)??(?:patient|subject|participant|specimen|case)[ _-]?\d+)/", re.IGNORECASE)


def is_id_title(title: str) -> bool:
    return _names_parts(title) or "".join(words(title)) in SUBJECTS or not ID_WORDS.isdisjoint(words(title)[-1:])


def add_groups(contents: Contents, survey: Survey) -> None:
    given, examples = survey.data.group_column, contents.examples
    titles = list(dict.fromkeys(name for example in examples for name, _ in example.columns))
    if given:
        title = next((name for name in titles if name.casefold() == given.strip().casefold()), None)
        if title is None:
            known = some((f"`{name}`" for name in titles), 30) or "none"
            raise InputError(f"data.group_column is `{given}`, but the examples' columns are: {known}. Check it.")
    elif given is False:
        return
    elif (title := _detect(examples, titles)) is None:
        _group_by_folders(contents)
        return
    groups = _values(examples, title)
    contents.examples = [example._replace(group=group) for example, group in zip(examples, groups, strict=True)]
    contents.reading += f"; {len(set(groups) - {None}):,} groups by the column `{title}`, each kept in one split"
    if missing := groups.count(None):
        contents.notes.append(f"{missing:,} examples have no `{title}`, so each is a group of its own.")


def _group_by_folders(contents: Contents) -> None:
    """As in patient007/study1/view1.jpg."""
    found = [_SUBJECT_FOLDER.search(example.files[0].name) for example in contents.examples]
    groups = [match[1] if match else None for match in found]
    if (
        all(groups)
        and LEAST_IDS <= len(set(groups)) < len(groups)
        and not _follows_the_class(contents.examples, groups)
    ):
        contents.examples = [own._replace(group=group) for own, group in zip(contents.examples, groups, strict=True)]
        contents.reading += f"; {len(set(groups)):,} groups by folders such as {groups[0]}, each kept in one split"


def _detect(examples: Sequence[FileExample], titles: list[str]) -> str | None:
    found: dict[tuple[int, ...], str] = {}  # By how they part the examples, since two columns may say one thing.
    for title in filter(is_id_title, titles):
        values = _values(examples, title)
        known = [value for value in values if value is not None]
        is_repeated = (2 if _names_parts(title) else LEAST_IDS) <= len(set(known)) < len(known)
        if is_repeated and not _follows_the_class(examples, values):
            firsts: dict[str | None, int] = {}
            found.setdefault(tuple(firsts.setdefault(value, row) for row, value in enumerate(values)), title)
    if len(found) > 1:
        raise InputError(
            f"The columns {some(f'`{title}`' for title in found.values())} each hold ids that repeat. Examples of one "
            "group must stay in one split: name the widest, such as the patient's, in data.group_column, or set it "
            "to false."
        )
    return next(iter(found.values()), None)


def _names_parts(title: str) -> bool:
    """As patient_id, `Subject No.` and lesionid do."""
    return bool(re.fullmatch(f"({'|'.join(PARTS)})(id|uid|uuid|no|nr|number)", "".join(words(title))))


def _values(examples: Sequence[FileExample], title: str) -> list[str | None]:
    cells = (dict(example.columns).get(title, "") for example in examples)
    return [None if cell.casefold() in UNKNOWN else cell for cell in cells]


def _follows_the_class(examples: Sequence[FileExample], values: list[str | None]) -> bool:
    """As class_id does, or subject_id where the subjects are the classes. No class could then be on both sides."""
    by_class = collections.defaultdict(set)
    for example, value in zip(examples, values, strict=True):
        by_class[example.label].add(value)
    return all(len(own) == 1 for own in by_class.values())
