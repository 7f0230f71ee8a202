"""What decoding an example taught us. It is kept beside each shard, so that no file need be decoded twice."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from pipeline.files import storage
from pipeline.formats import images, records

# Raise this when a row's meaning changes. Older datasets then lend no examples, but their rows are still read.
FACTS_VERSION = 2
THUMBNAIL_SIDE = 16
WHITE = 65535  # Sums are kept in 16-bit units, whatever the depth of each file.
NO_KEY = bytes(16)

ROW = np.dtype(
    [
        ("key", "V16"),  # Of the source files' content.
        ("digest", "<u8"),  # Of the source's pixels, whatever size they are stored at.
        ("stored_bytes", "<i8"),
        ("sums", "<i8", (2, 3, 2)),  # [picture, channel, (values, their squares)] at the model's size.
        ("sizes", "<i4", (2, 2)),  # [picture, (width, height)] in the source, or zeros.
        ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("is_deep", "?"),
        ("is_halved", "?"),
        ("looks_like_mask", "?"),
    ]
)
_POWERS = np.arange(256, dtype=np.int64)[:, None] ** [1, 2] * [257, 257**2]


@dataclasses.dataclass
class Facts:
    """A row for each example. What has no fixed size is in `extras`, as JSON, which is empty for most."""

    table: np.ndarray
    extras: list[bytes]

    @classmethod
    def join(cls, parts: Sequence["Facts"]) -> "Facts":
        table = np.frombuffer(b"".join([part.table.tobytes() for part in parts]), ROW)
        return cls(table, [extra for part in parts for extra in part.extras])

    @classmethod
    def from_bytes(cls, content: bytes) -> "Facts":
        table = np.frombuffer(content, ROW, int.from_bytes(content[:8], "little"), 8)
        return cls(table, content[8 + table.nbytes :].split(b"\n")[:-1])

    def to_bytes(self) -> bytes:
        return b"".join([len(self.table).to_bytes(8, "little"), self.table.tobytes(), b"\n".join([*self.extras, b""])])

    def take(self, rows: np.ndarray) -> "Facts":
        return Facts(self.table.take(rows), [self.extras[row] for row in rows.tolist()])

    def extra(self, row: int) -> dict[str, Any]:
        return dict(json.loads(self.extras[row])) if self.extras[row] else {}


def path_beside(records_path: str) -> str:
    folder, _, name = records_path.rpartition("/")
    return f"{folder}/facts/of-{name.removesuffix('.tfrecord')}"


def write_beside(records_path: str, sha256: str, facts: Facts) -> None:
    storage.write_bytes(path_beside(records_path), records.frame(sha256.encode() + facts.to_bytes()), durable=False)


def read_beside(records_path: str, sha256: str) -> Facts | None:
    """None if they are missing, damaged, or those of other records."""
    try:
        (payload,) = records.unframe(storage.read_bytes(path_beside(records_path)))
    except (OSError, ValueError):
        return None
    return Facts.from_bytes(payload[len(sha256) :]) if payload.startswith(sha256.encode()) else None


def key_of(checksums: Sequence[str | None]) -> bytes:
    if not checksums or None in checksums:
        return NO_KEY
    return hashlib.blake2b(" ".join(map(str, checksums)).encode(), digest_size=16).digest()


def digest_of(*buffers: Any) -> int:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return int.from_bytes(digest.digest()[:8], "little")


def channel_sums(pixels: np.ndarray) -> np.ndarray:
    """[channel, (values, their squares)]."""
    if pixels.dtype == np.uint8:
        return np.array(images.to_pillow(pixels).histogram()).reshape(-1, 256) @ _POWERS
    planes = pixels.reshape(-1, pixels.shape[2]).T.astype(np.int64)
    return np.stack([planes.sum(axis=1), np.square(planes).sum(axis=1)], axis=1)


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    grey = images.to_pillow(pixels).convert("L")
    return np.asarray(grey.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR))
