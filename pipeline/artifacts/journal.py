"""Where Optuna's journal of a search lies: in one file on a disk, and in one object an entry in a bucket."""

import json
import os
import uuid
from typing import Any

from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend, JournalFileOpenLock

from configs.errors import InputError
from pipeline.files import buckets, storage

FORMAT_VERSION = 1  # Of a bucket's entries. The file's format is Optuna's.
FILE_NAME, FOLDER = "journal.log", "journal"


def open_journal(folder: str) -> JournalStorage:
    if storage.is_remote(folder):
        return JournalStorage(BucketBackend(folder))
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, FILE_NAME)
    try:
        return JournalStorage(JournalFileBackend(path, _MendingLock(path)))
    except (ValueError, KeyError):
        raise InputError(f"{path} is corrupt. {_hint(folder)}") from None


class _MendingLock(JournalFileOpenLock):
    """Drops the half line that a killed writer left. Optuna would append to it, and could never read past it again."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._path = path

    def acquire(self) -> bool:
        super().acquire()
        try:
            with open(self._path, "r+b") as file:
                content = file.read()
                if not content.endswith(b"\n"):
                    file.truncate(content.rfind(b"\n") + 1)
        except BaseException:
            self.release()
            raise
        return True


class BucketBackend(BaseJournalBackend):
    """A bucket cannot append or lock. But only one writer can create the object of a given number."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        hint = _hint(self._folder)
        while entry := storage.read_json(self._next_path(), newest_version=FORMAT_VERSION, hint=hint):
            self._logs.append(entry)
        return [entry["log"] for entry in self._logs[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        for log in logs:
            entry = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex, "log": log}
            while True:
                number = len(self._logs)
                _create_unless_there(self._next_path(), json.dumps(entry).encode())
                self.read_logs(number)  # Reading tells whose it is, even if the answer to the write was lost.
                if self._logs[number]["id"] == entry["id"]:
                    break

    def _next_path(self) -> str:
        return storage.join(self._folder, FOLDER, f"{len(self._logs):07d}.json")


def _create_unless_there(path: str, content: bytes) -> None:
    from google.api_core.exceptions import PreconditionFailed

    with buckets._explained(path, "write"):
        try:
            buckets._blob(path).upload_from_string(content, if_generation_match=0, retry=buckets._retry())
        except PreconditionFailed:
            return


def _hint(folder: str) -> str:
    return f"Restore it, or delete {folder} to search anew."
