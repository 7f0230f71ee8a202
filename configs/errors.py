"""Failures that end a command with one message and a documented exit code."""

import difflib
from collections.abc import Iterable
from typing import Any

# What the running command calls a flag that a hint names: `shardline run` has --root for both folders.
flag_names: dict[str, str] = {}


def flag(name: str) -> str:
    return f"--{flag_names.get(name, name)}"


class CommandError(Exception):
    """Printed without a traceback; the message names the cause and the hint."""

    exit_code = 1


class InputError(CommandError):
    """Bad flags, config, input or environment."""

    exit_code = 2


class DivergedError(CommandError):
    """A loss or a weight is no longer finite."""

    exit_code = 3
    cause = ""  # What was not finite, without the hint.


class RefusedError(CommandError):
    """The gate refused the model."""

    exit_code = 4
    result: Any = None  # From shardline.run: the Result of the refused model.


class StoppedError(CommandError):
    """SIGTERM or SIGINT arrived; the same command resumes from here."""

    exit_code = 75


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
