"""Reads IDX files and Keras-style .npz files, a block at a time."""

import collections
import contextlib
import gzip
import hashlib
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from configs.errors import InputError
from configs.schema import Config
from pipeline.sources.items import BLOCK_BYTES, SPLIT_NAMES, ArrayBlock, SourceFile, split_in_name

IDX_NAME = re.compile(r"(images|labels)[-._]idx\d[-._]ubyte(\.gz)?$", re.IGNORECASE)
_IDX_UNSIGNED_BYTES = b"\0\0\x08"
REDOWNLOAD = "Download it again."


class _ArrayStream(NamedTuple):
    name: str
    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, first: int, count: int) -> np.ndarray:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with _explained(self.name, f" near example {first}"):
            content = self.file.read(count * row_bytes)
            if first + count == self.shape[0] and self.file.read(1):  # Reaching the end also checks the CRC.
                raise InputError(f"{self.name} goes on past its {self.shape[0]} examples. {REDOWNLOAD}")
        if len(content) < count * row_bytes:
            position = first + len(content) // row_bytes
            raise InputError(f"{self.name} is cut short at example {position} of {self.shape[0]}. {REDOWNLOAD}")
        return np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:])


def read_idx(files: list[SourceFile], config: Config) -> Iterator[ArrayBlock]:
    found = collections.defaultdict(list)
    for file in files:
        found[split_in_name(file.base_name), "labels" in file.base_name.lower()].append(file)
    for split in sorted({split for split, _ in found}):
        pixels, labels = found[split, False], found[split, True]
        if not (pixels and labels):
            missing = "labels" if pixels else "images"
            raise InputError(f"{(pixels or labels)[0].name} has no {split} {missing} file beside it. Add that file.")
        with _open_idx(_only(pixels)) as pixel_stream, _open_idx(_only(labels)) as label_stream:
            yield from _blocks(split, pixel_stream, label_stream, config)


def read_npz(files: list[SourceFile], config: Config) -> Iterator[ArrayBlock]:
    file = _only(files)
    with _explained(file.name), zipfile.ZipFile(file.path) as archive:
        keys = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        words = [word for word in SPLIT_NAMES if f"x_{word}" in keys]
        if not words or any(f"y_{word}" not in keys for word in words):
            raise InputError(f"{file.name} holds {sorted(keys)}. Save it with x_train, y_train, x_test and y_test.")
        for word in words:
            with archive.open(keys[f"x_{word}"]) as pixels, archive.open(keys[f"y_{word}"]) as labels:
                streams = _open_npy(f"x_{word} in {file.name}", pixels), _open_npy(f"y_{word} in {file.name}", labels)
                yield from _blocks(SPLIT_NAMES[word], *streams, config)


def check_labels(labels: np.ndarray, count: int, name: str, first: int = 0) -> np.ndarray:
    wrong = np.flatnonzero(~np.isin(labels, np.arange(count)))
    if wrong.size:
        raise InputError(
            f"{name} has the label {labels[wrong[0]]} at example {first + wrong[0]} (counting from 0), "
            f"outside 0 to {count - 1}. Fix the file, or raise data.label_count."
        )
    return labels.astype(np.int64)


def check_size(name: str, shape: tuple[int, ...], config: Config) -> None:
    limits = config.limits
    if math.prod(shape) > limits.max_unpacked_gigabytes * 1e9 or math.prod(shape[1:3]) > limits.max_megapixels * 1e6:
        raise InputError(
            f"{name} declares {'x'.join(map(str, shape))} values, over limits.max_unpacked_gigabytes or "
            "limits.max_megapixels. Check the file, or raise the limit."
        )


def open_maybe_gzipped(file: SourceFile) -> Any:
    with open(file.path, "rb") as raw:
        is_gzipped = raw.read(2) == b"\x1f\x8b"
    return gzip.open(file.path) if is_gzipped else open(file.path, "rb")


def _blocks(split: str, pixels: _ArrayStream, labels: _ArrayStream, config: Config) -> Iterator[ArrayBlock]:
    check_size(pixels.name, pixels.shape, config)
    side = math.isqrt(math.prod(pixels.shape[1:]))
    shape = (side, side, 1) if pixels.shape[1:] == (side * side,) else (*pixels.shape[1:], 1)[:3]
    if len(shape) != 3 or 0 in shape or shape[2] not in (1, 3) or pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"{pixels.name} holds {pixels.dtype} of shape {pixels.shape}. "
            "Save images as uint8 or uint16, shaped count x height x width, with 1 or 3 channels last."
        )
    total = pixels.shape[0]
    if labels.shape not in ((total,), (total, 1)):
        raise InputError(
            f"{pixels.name} has {total} images but {labels.name} has {'x'.join(map(str, labels.shape))} labels. "
            "Use files that belong together, with one whole number per image."
        )
    rows = max(1, BLOCK_BYTES // math.prod(shape))
    for first in range(0, total, rows):
        count = min(rows, total - first)
        block_labels = check_labels(labels.read(first, count).ravel(), config.data.label_count, labels.name, first)
        yield ArrayBlock(split, {"image": pixels.read(first, count).reshape(count, *shape), "label": block_labels})


@contextlib.contextmanager
def _open_idx(file: SourceFile) -> Iterator[_ArrayStream]:
    with open_maybe_gzipped(file) as stream:
        with _explained(file.name, " in its header"):
            magic = stream.read(4)
            if magic[:3] != _IDX_UNSIGNED_BYTES or magic[3:] not in (b"\1", b"\2", b"\3", b"\4"):
                raise InputError(f"{file.name} does not start as an IDX file of bytes does. {REDOWNLOAD}")
            shape = np.frombuffer(stream.read(4 * magic[3]), ">u4", count=magic[3])
        yield _ArrayStream(file.name, stream, tuple(shape.tolist()), np.dtype(np.uint8))


def _open_npy(name: str, stream: IO[bytes]) -> _ArrayStream:
    npy: Any = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_column_major, dtype = read_header(stream)
    if is_column_major or dtype.kind not in "uif":
        raise InputError(f"{name} is not a row-major array of numbers. Save np.ascontiguousarray() of it as integers.")
    return _ArrayStream(name, stream, shape, dtype)


def _only(files: list[SourceFile]) -> SourceFile:
    """Downloads often hold a file twice, packed and unpacked. That is fine if the copies agree."""
    if len(files) > 1 and len({_content_digest(file) for file in files}) > 1:
        raise InputError(f"{' and '.join(file.name for file in files)} differ but play the same part. Keep one.")
    return files[0]


def _content_digest(file: SourceFile) -> bytes:
    digest = hashlib.sha256()
    with _explained(file.name), open_maybe_gzipped(file) as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.digest()


@contextlib.contextmanager
def _explained(name: str, where: str = "") -> Iterator[None]:
    try:
        yield
    except (EOFError, ValueError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} is cut short or corrupt{where} ({error}). {REDOWNLOAD}") from None
