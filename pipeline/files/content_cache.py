"""Keeps what was computed from some content, under a hash of that content, on a disk or in a bucket.

Values lie end to end in packs, and each pack has an index, which is written last. Packs are named by their content, so
writers need no lock, and a kill leaves at most a pack that nothing lists. A corrupt file is only a miss.
"""

import contextlib
import hashlib
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import google_crc32c
import numpy as np

from configs.errors import InputError
from pipeline.files import storage

FORMAT_VERSION = 1  # It is part of each folder's name.
PACK, INDEX, USES = ".bin", ".npz", ".txt"
GAP_BYTES = 2**16  # Values that lie closer are read in one request.
READERS = 8
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{16}/[^/]+")
Table = dict[str, np.ndarray]  # Columns of equal length.


class LostError(InputError):
    def __init__(self, folder: str) -> None:
        super().__init__(f"Files in {folder} went away or were corrupt while in use. Run the command again.")


class Cache:
    def __init__(self, root: str, name: str, recipe: object, user: str) -> None:
        """`recipe` is all else that decides a value. `user` names the dataset or run that `clean` keeps values for."""
        self.folder = storage.join(root, f"{name}-{key_of(json.dumps([FORMAT_VERSION, recipe]).encode())[:16]}")
        self._user = user

    def put(self, keys: Sequence[str], values: Sequence[bytes], columns: Table | None = None) -> Table:
        """`columns` are small facts about each value, which `find` gives without reading it."""
        lengths, crcs = (np.fromiter(map(of, values), np.int64, len(values)) for of in (len, google_crc32c.value))
        table = {"key": np.array(keys, "S"), "start": lengths.cumsum() - lengths, "length": lengths, "crc": crcs}
        name = key_of(table["key"].tobytes() + crcs.tobytes())[:16]  # Two writers of one name write the same bytes.
        pack, table = storage.join(self.folder, f"{self._user}.{name}"), table | (columns or {})
        storage.write_parts(pack + PACK, values, durable=False)
        write_table(pack + INDEX, table)
        return table | {"pack": np.array([pack] * len(values), object)}

    def find(self, keys: Sequence[str]) -> tuple[np.ndarray, Table]:
        """Which of the keys have a value, by their places in `keys`, and a row for each."""
        wanted, parts = {key.encode() for key in keys}, []
        names = [entry.name for entry in storage.list_files(self.folder) if entry.name.endswith(INDEX)]
        packs = [storage.join(self.folder, name.removesuffix(INDEX)) for name in names]
        with ThreadPoolExecutor(READERS if storage.is_remote(self.folder) else 1) as pool:
            for pack, index in zip(packs, pool.map(read_table, (pack + INDEX for pack in packs)), strict=True):
                if index and (rows := [row for row, key in enumerate(index["key"].tolist()) if key in wanted]):
                    parts.append(take(index, rows) | {"pack": np.array([pack] * len(rows), object)})
                    wanted.difference_update(parts[-1]["key"].tolist())
        self._note_use([part["pack"][0].rpartition("/")[2] for part in parts])
        row_of = {key.decode(): row for row, key in enumerate(key for part in parts for key in part["key"].tolist())}
        found = [place for place, key in enumerate(keys) if key in row_of]
        order, names = np.array([row_of[keys[place]] for place in found], int), [*parts[0]] if parts else []
        # A column at a time, so that a large table is not held three times.
        return np.array(found, int), {name: np.concatenate([own.pop(name) for own in parts])[order] for name in names}

    def fill(
        self, keys: Sequence[str], items: Iterable[Any], compute: Callable[[list[Any]], list[bytes]], size: int
    ) -> Iterator[tuple[list[Any], list[bytes]]]:
        """`size` items at a time, with their values. Those that are missing are computed, and kept."""
        (found, table), remaining = self.find(keys), iter(items)
        for first in range(0, len(keys), size):
            chunk, rows = list(itertools.islice(remaining, size)), range(*np.searchsorted(found, (first, first + size)))
            values = dict(zip((found[rows] - first).tolist(), read(take(table, rows)) if rows else (), strict=True))
            if missing := [place for place in range(len(chunk)) if values.get(place) is None]:
                fresh = compute([chunk[place] for place in missing])
                self.put([keys[first + place] for place in missing], fresh)
                values.update(zip(missing, fresh, strict=True))
            yield chunk, [values[place] or b"" for place in range(len(chunk))]

    def _note_use(self, packs: list[str]) -> None:
        if content := "\n".join(name for name in packs if not name.startswith(f"{self._user}.")).encode():
            with contextlib.suppress(InputError):  # It may be another user's cache, which can only be read.
                storage.write_bytes(storage.join(self.folder, f"{self._user}.{key_of(content)[:16]}{USES}"), content)


def key_of(content: Any) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def read(table: Table) -> list[bytes | None]:
    """The values of some rows. One that is gone or corrupt is None, and its pack is not found again."""
    values: list[bytes | None] = [None] * len(table["pack"])
    packs, starts, lengths, crcs = (table[name].tolist() for name in ("pack", "start", "length", "crc"))
    spans: list[list[int]] = []
    for row in sorted(range(len(packs)), key=lambda row: (packs[row], starts[row], lengths[row])):  # Some are empty.
        last = spans[-1][-1] if spans else row
        if not spans or packs[last] != packs[row] or starts[row] - starts[last] - lengths[last] > GAP_BYTES:
            spans.append([])
        spans[-1].append(row)

    def read_span(rows: list[int]) -> None:
        pack, first = packs[rows[0]], starts[rows[0]]
        length, content = starts[rows[-1]] + lengths[rows[-1]] - first, b""
        with contextlib.suppress(FileNotFoundError):
            content = storage.read_bytes(pack + PACK, first, length) if length else b""
        for row in rows:
            value = content[starts[row] - first : starts[row] - first + lengths[row]]
            values[row] = value if google_crc32c.value(value) == crcs[row] else None
        if any(values[row] is None for row in rows):
            storage.remove(pack + INDEX)

    with ThreadPoolExecutor(READERS if packs and storage.is_remote(packs[0]) else 1) as pool:
        list(pool.map(read_span, spans))
    return values


def unneeded(root: str, users: Container[str]) -> list[storage.Entry]:
    """The files of a cache that none of these users made or has used. Indexes come first."""
    files, needed = [entry for entry in storage.list_files(root) if _OWN_FILE.fullmatch(entry.name)], set()
    for entry in files:
        folder, _, name = entry.name.rpartition("/")
        if name.rsplit(".", 2)[0] in users:
            listed = (
                storage.read_bytes(storage.join(root, entry.name)).decode().split("\n") if name.endswith(USES) else ()
            )
            needed |= {entry.name, *(f"{folder}/{pack}{suffix}" for pack in listed for suffix in (PACK, INDEX))}
    return sorted((entry for entry in files if entry.name not in needed), key=lambda own: not own.name.endswith(INDEX))


def take(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def join(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in (tables[0] if tables else ())}


def write_table(path: str, table: Table) -> None:
    np.savez(file := io.BytesIO(), **table)
    storage.write_bytes(path, file.getvalue(), durable=False)


def read_table(path: str) -> Table | None:
    """None if it is gone or corrupt."""
    with contextlib.suppress(FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return dict(np.load(io.BytesIO(storage.read_bytes(path))))
    return None
