"""Keeps two jobs from writing one folder, without letting a killed job block its own restart."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Callable, Iterator
from typing import IO

from configs.errors import InputError
from pipeline.console.command import log
from pipeline.files import storage

LOCK_NAME = ".lock"


@contextlib.contextmanager
def own_folder(folder: str, *, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Yields a check to call before each write; it raises once a newer job has taken the folder over.

    On a disk the kernel holds the lock and frees it when the process dies, so a second job is refused
    (or waits). A bucket, or a mount with no locks, cannot tell a dead owner from a live one, so there the
    newer job wins.
    """
    path = storage.join(folder, LOCK_NAME)
    if not storage.is_remote(folder):
        os.makedirs(folder, exist_ok=True)
        with open(path, "a") as file:
            if _lock(file, folder, wait):
                storage.remove_partial_files(folder)
                yield lambda: None
                return
    token = uuid.uuid4().hex.encode()
    try:
        storage.write_bytes(path, token)
        storage.remove_partial_files(folder)
        yield lambda: _check_token(path, token, folder)
    except (InputError, OSError):
        with contextlib.suppress(FileNotFoundError):  # A newer job may have tidied this one's files away.
            _check_token(path, token, folder)
        raise


class TakenOverError(InputError):
    """A newer job owns the folder, so this one must neither write nor tidy up."""


def _lock(file: IO[str], folder: str, wait: bool) -> bool:
    """False if the file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        if not wait:
            raise InputError(
                f"Another job is writing to {folder}. Wait for it, stop it, or choose another folder."
            ) from None
        log.info("Waiting for another job that is writing to %s", folder)
        fcntl.flock(file, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno not in storage.UNSUPPORTED:
            raise
        return False
    return True


def _check_token(path: str, token: bytes, folder: str) -> None:
    if storage.read_bytes(path) != token:
        raise TakenOverError(f"A newer job has taken over {folder}, so this one stops. Give each job its own folder.")
