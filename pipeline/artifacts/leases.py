"""root/.jobs: which datasets and runs the live jobs need, so that cleaning leaves them alone.

Many jobs may read one dataset, and a bucket has no shared locks, so each job keeps a file of its own fresh.
"""

import contextlib
import fcntl
import math
import os
import socket
import time
import uuid
from collections.abc import Iterator

from configs.errors import InputError
from pipeline.artifacts import places
from pipeline.console.background import repeating
from pipeline.files import locks, storage
from pipeline.files.documents import Document

FOLDER = ".jobs"
RENEW_SECONDS = 60
STALE_SECONDS = 1800  # Far longer, since clocks differ and a bucket's request may take minutes.


class _Lease(Document):
    HINT = "Delete it, once no job is running there."

    folders: list[str]
    machine: str
    pid: int
    renewed: float


@contextlib.contextmanager
def held(root: str, *folders: str) -> Iterator[None]:
    """Leases folders of this root, which need not exist yet."""
    name, names = f"{FOLDER}/{uuid.uuid4().hex}.json", [folder.removeprefix(f"{root}/") for folder in folders]

    def renew() -> None:
        with contextlib.suppress(InputError, OSError):  # A job may read a root that it cannot write.
            _Lease(folders=names, machine=_machine(), pid=os.getpid(), renewed=time.time()).save(root, name)

    renew()
    try:
        with repeating(renew, RENEW_SECONDS):
            yield
    finally:
        with contextlib.suppress(InputError, OSError):
            storage.remove(storage.join(root, name))


@contextlib.contextmanager
def held_where_in_a_root(*folders: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for folder in filter(None, folders):
            if root := places.root_of(folder):
                stack.enter_context(held(root, folder))
        yield


def leased(root: str, renewed_within: float = math.inf) -> set[str]:
    """With `renewed_within`, in seconds, a claim also lapses if its process number has passed to another program."""
    folders: set[str] = set()
    for entry in storage.list_files(storage.join(root, FOLDER)):
        lease = _Lease.load(root, f"{FOLDER}/{entry.name}") if entry.name.endswith(".json") else None
        if (
            lease
            and time.time() - lease.renewed < renewed_within
            and _is_alive(lease.machine, lease.pid, lease.renewed)
        ):
            folders.update(storage.join(root, name) for name in lease.folders)
    return folders


def is_locked(folder: str) -> bool:
    """Whether a job that makes no claim, such as `shardline prepare`, is writing to a folder on a disk."""
    try:
        with open(storage.join(folder, locks.LOCK_NAME)) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_alive(machine: str, pid: int, renewed: float) -> bool:
    if machine != _machine():
        return time.time() - renewed < STALE_SECONDS
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # Another user's.
        pass
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2][:1] != b"Z"  # Killed, in a container that collects no orphans.
    return True


def _machine() -> str:
    """Containers may share a host's name without sharing its process numbers."""
    return f"{socket.gethostname()} {os.path.basename(os.path.realpath('/proc/self/ns/pid'))}"
