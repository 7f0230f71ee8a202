"""data_profile.json: what a later dataset is compared with. A run keeps one, and so does each of its versions.

It holds averages and hashes, and no image or name of an example.
"""

import base64

import numpy as np
from pydantic import BaseModel

from pipeline.files.documents import Document
from pipeline.statistics.shifts import Moments


class Space(BaseModel):
    """Where examples lie in a space of features."""

    maker: str  # Two spaces can be compared only if this is equal.
    whole: Moments
    classes: dict[str, Moments]


class Profile(Document):
    FILE, HINT = "data_profile.json", "Delete it; only a comparison of datasets needs it."

    data_digest: str
    kind: str
    recipe: str  # Equal if the same file would be stored as the same pixels.
    examples: int
    has_one_label: bool
    class_counts: dict[str, int]  # Of the examples that hold each.
    pixel_shares: dict[str, Moments]
    sizes: dict[str, Moments]
    channels: dict[str, Moments]
    contrasts: dict[str, Moments]  # Unlike means, they depend on the size at which an image is seen.
    looks: Space | None  # Of colours and layout.
    features: Space | None  # Of a frozen backbone.
    trained_on: dict[str, str]  # By what they were made from, the hashes of the training examples. See `pack`.


def pack(hashes: np.ndarray) -> str:
    return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()


def unpack(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<u8")
