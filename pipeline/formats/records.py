"""TFRecord framing and tf.train.Example, without TensorFlow, so that Beam workers stay small."""

import functools
import hashlib
import io
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from pipeline.formats import messages

Feature = bytes | float | Sequence[float]

MAX_RECORD_BYTES = 2**31 - 1  # Protobuf's limit on one message.

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
# tf.train.Example, whose own classes load all of TensorFlow. Its map is a list here, so that the order is ours.
_MESSAGES = messages.declare(
    {
        "BytesList": ["repeated bytes value = 1"],
        "FloatList": ["repeated float value = 1"],
        "Int64List": ["repeated int64 value = 1"],
        "Feature": ["BytesList bytes_list = 1", "FloatList float_list = 2", "Int64List int64_list = 3"],
        "Entry": ["string key = 1", "Feature value = 2"],
        "Features": ["repeated Entry feature = 1"],
        "Example": ["Features features = 1"],
    }
)


def frame(payload: bytes) -> bytes:
    """One TFRecord: length, its checksum, payload, its checksum."""
    return frame_all([payload])[0]


def frame_all(payloads: Sequence[bytes]) -> list[bytes]:
    crcs = _masked(np.fromiter(map(google_crc32c.value, payloads), np.uint64, len(payloads)))
    footers = crcs.astype("<u4").view("V4").tolist()
    return list(map(b"".join, zip(map(_header, map(len, payloads)), payloads, footers, strict=True)))


def unframe(content: bytes) -> Iterator[bytes]:
    """The payloads of a TFRecord file. Raises ValueError at a cut or changed record."""
    return read_records(io.BytesIO(content))


def read_records(file: IO[bytes]) -> Iterator[bytes]:
    """The payloads of an open, buffered TFRecord file, one in memory at a time. Raises ValueError as `unframe`."""
    offset = 0
    while header := file.read(_HEADER.size):
        length = int.from_bytes(header[:8], "little")
        # The length is checked before it is believed, so another kind of file asks for no memory.
        is_sound = length <= MAX_RECORD_BYTES and header == _header(length)
        payload = file.read(length) if is_sound else b""
        if not is_sound or file.read(_FOOTER.size) != _FOOTER.pack(_masked_crc(payload)):
            raise ValueError(f"the record at byte {offset} is corrupt")
        yield payload
        offset += _HEADER.size + length + _FOOTER.size


def encode_examples(columns: Mapping[str, Sequence[Any]]) -> list[bytes]:
    """An example for each row. A column holds bytes, integers, floats, or lists of either.

    What precedes a value on the wire depends only on its name and length, so protobuf is asked once for each.
    That takes 0.06 s for MNIST's 70,000 rows, where a message for each row takes 0.48 s.
    """
    parts: list[Sequence[bytes]] = []
    for name, values in sorted(columns.items()):
        if values and isinstance(values[0], bytes):
            starts = {length: _entry(name, bytes(length))[: -length or None] for length in set(map(len, values))}
            parts += [list(map(starts.__getitem__, map(len, values))), values]
        else:
            if values and isinstance(values[0], list | np.ndarray):
                values = list(map(tuple, values))
            parts.append(list(map({value: _entry(name, value) for value in set(values)}.__getitem__, values)))
    lengths = np.sum([np.fromiter(map(len, part), int, len(part)) for part in parts], axis=0).tolist()
    return list(map(b"".join, zip(map(_example_start, lengths), *parts, strict=True)))


def decode_example(payload: bytes, lists: Collection[str] = ()) -> dict[str, Any]:
    """Each feature's value. The wire can't tell a value from a list of one, so `lists` names those that are lists."""
    features = decode_features(payload).items()
    return {name: values[0] if len(values) == 1 and name not in lists else values for name, values in features}


def decode_features(payload: bytes) -> dict[str, list[Any]]:
    """Anyone's tf.train.Example, as lists of bytes, integers or floats. Raises ValueError if it is not one."""
    try:
        entries = _MESSAGES["Example"].FromString(payload).features.feature
    except DecodeError:
        raise ValueError("the record is not a tf.train.Example") from None
    features = ((entry.key, entry.value) for entry in entries)
    return {
        name: list(feature.bytes_list.value or feature.int64_list.value or feature.float_list.value)
        for name, feature in features
    }


def digest_of(*buffers: Any) -> int:
    """64 bits that tell examples apart. Stored profiles hold them, so it must not change."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return int.from_bytes(digest.digest()[:8], "little")


def _entry(name: str, value: Feature) -> bytes:
    features = _MESSAGES["Features"]()
    feature = features.feature.add(key=name).value
    cells = value if isinstance(value, tuple) else [value]
    numbers = feature.float_list if any(isinstance(cell, float) for cell in cells) else feature.int64_list
    values = feature.bytes_list if isinstance(value, bytes) else numbers
    values.SetInParent()  # An empty list still says what it is a list of.
    values.value.extend(cells)
    return bytes(features.SerializeToString())


@functools.lru_cache(maxsize=256)
def _example_start(length: int) -> bytes:
    """What precedes `length` bytes of features. On the wire, a message in field 1 looks as bytes in field 1 do."""
    return bytes(_MESSAGES["BytesList"](value=[bytes(length)]).SerializeToString()[:-length])


@functools.lru_cache(maxsize=256)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _masked_crc(length.to_bytes(8, "little")))


def _masked_crc(content: bytes) -> int:
    return int(_masked(google_crc32c.value(content)))


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
