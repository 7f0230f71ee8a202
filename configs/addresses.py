"""Keeps the credentials in a URL out of everything that is stored or printed."""

import re

_URL = re.compile(r"""(https?://)(?:[^/?#\s]*@)?([^?#\s]*)(?:[?#]\S*?(?=['"`.,)]*(?:\s|$)))?""", re.IGNORECASE)


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """The text with the user name, password, query and fragment of each URL removed."""
    return _URL.sub(r"\1\2", text)
