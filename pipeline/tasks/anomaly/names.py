"""Tells the names of good images from those of defects."""

import re
from collections.abc import Sequence

from configs.sections.layout import Layout

GOOD, DEFECT, SYNTHETIC = "good", "defect", "synthetic"
_GOOD = re.compile(r"good|ok|okay|normal|nominal|pass(ed)?|healthy|intact|flawless|conforming|gut|(?:un|non)(.+)")
_BAD = re.compile(
    r"(defect|anomal|abnormal|damage|fault|flaw(?!less)|crack|scratch|broken|reject|fail)[a-z]*|bad|ng|nok|notok|dents?"
)
_NEGATIONS = frozenset({"no", "not", "non", "without", "free"})


def is_good(words: Sequence[str]) -> bool:
    """As `ok_front`, `no defect`, `undamaged` and `MT_Free` are, and `not ok` is not."""
    if not _NEGATIONS.isdisjoint(words):
        return any(map(_BAD.fullmatch, words)) or words[-1] == "free"
    found = filter(None, map(_GOOD.fullmatch, words))
    return any(not own[2] or _BAD.fullmatch(own[2]) for own in found) and not defect_in(words)


def defect_in(words: Sequence[str]) -> str | None:
    if any(word in _NEGATIONS for word in words):
        return DEFECT if any(map(_GOOD.fullmatch, words)) and not is_good(words) else None
    return next(filter(_BAD.fullmatch, words), None)


def good_among(classes: Sequence[str], data: Layout) -> set[str]:
    """GOOD always counts, since an index and the review page call them that."""
    given = {name.casefold() for name in (GOOD, *(data.good_classes or ()))}
    return {own for own in classes if own.casefold() in given or (not data.good_classes and is_good(words_of(own)))}


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
