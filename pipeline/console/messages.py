"""What every message passes through on its way to the terminal."""

import errno
import os
import re
import shutil
import tempfile

from configs.addresses import without_secrets
from configs.errors import CommandError, InputError

NEARLY_FULL_BYTES = 2**20
# C0 and C1 controls except the line break and the tab, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT)]


def harmless(text: str) -> str:
    """The text with no credentials in its URLs, and with control characters escaped so that a terminal shows them."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", without_secrets(text))


def as_command_error(error: BaseException) -> CommandError | None:
    """What to tell the user, or None for a fault of ours, which deserves its traceback."""
    is_out_of_room = _is_out_of_room(error)
    if folder := _full_temporary_folder(error, is_out_of_room):
        return InputError(
            f"The temporary folder {folder} is full. Free some space there, or set TMPDIR to a folder that has room. "
            "Then run the same command again."
        )
    if isinstance(error, CommandError):
        return error
    if isinstance(error, OSError):
        return InputError(f"{error}. Check the path, its permissions and the free disk space.")
    if is_out_of_room:  # TensorFlow and Beam have exceptions of their own for it.
        return InputError(
            f"A disk is full: that of the results, or of the temporary folder {tempfile.gettempdir()}. "
            "Free some space, or set TMPDIR to a folder that has room. Then run the same command again."
        )
    return None


def _is_out_of_room(error: BaseException) -> bool:
    return any(words in str(error) for words in _NO_ROOM) or bool(
        error.__context__ and _is_out_of_room(error.__context__)
    )


def _full_temporary_folder(error: BaseException, is_out_of_room: bool) -> str | None:
    if not is_out_of_room or tempfile.tempdir is None:
        return None
    folder = tempfile.gettempdir()
    # What filled it may be gone by now, so the path in the message counts too. Our scratch folders' names are known.
    is_named = re.search(rf"{re.escape(folder)}/(tmp|shardline-)\w{{8}}\b", str(error))
    return folder if is_named or shutil.disk_usage(folder).free < NEARLY_FULL_BYTES else None
