"""Users' text in the cells of a CSV file."""

import re

FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER = re.compile(r"[-+](\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# Controls, line breaks, the marks that reverse the direction of text, and the bytes of a name that is not UTF-8.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    return _NOT_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_text(text: str) -> str:
    """A spreadsheet would run a name such as =SUM(A1) as a formula. A plain number, such as -1, is none."""
    return escaped(f"'{text}" if text.startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text)
