"""A publisher's tensors, tied to Keras weights and read only when they are asked for."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open

from configs.errors import InputError
from pipeline.artifacts.backbone_folder import Pretrained

Reader = Callable[[], np.ndarray]


class Origin(NamedTuple):
    """Where a weight's first values come from."""

    backbone: Pretrained
    read: Reader
    is_running_statistic: bool  # It changes in training, though no optimizer moves it.


class Published:
    """One backbone's tensors and settings."""

    def __init__(self, backbone: Pretrained) -> None:
        self.backbone, self.settings = backbone, backbone.settings()
        self._tensors: dict[str, tuple[str, tuple[int, ...]]] = {}
        for path in backbone.weight_paths:
            with safe_open(path, "np") as file:
                keys = file.keys()
                self._tensors |= {key: (path, tuple(file.get_slice(key).get_shape())) for key in keys}
        # A network that was saved with its classifier has a prefix before its own names.
        self._full_keys = {
            key.removeprefix(prefix): key
            for prefix in ("dinov2.", "dinov2_with_registers.", "resnet.", "timm_model.")
            for key in self._tensors
        }

    def has(self, key: str) -> bool:
        return key in self._full_keys

    def shape(self, key: str, rank: int) -> tuple[int, ...]:
        self.require(self.has(key), f"its weights lack {key}")
        shape = self._tensors[self._full_keys[key]][1]
        self.require(len(shape) == rank, f"{key} has the shape {shape}")
        return shape

    def reader(self, key: str, shape: tuple[int, ...], axes: tuple[int, ...] | None = None) -> Reader:
        """Checks now that the tensor has PyTorch's `shape`. `axes` is the order in which we want its axes."""
        found = self.shape(key, len(shape))
        self.require(found == shape, f"{key} has the shape {found}, where its config.json calls for {shape}")
        return functools.partial(self._read, self._full_keys[key], axes)

    def count(self, setting: str, default: int) -> int:
        """A whole number from config.json, where transformers may leave out its defaults."""
        value = self.settings.get(setting, default)
        self.require(isinstance(value, int) and value > 0, f"its config.json gives {setting} as {value!r}")
        return int(value)

    def attach(self, weight: Any, read: Reader, *, is_running_statistic: bool = False) -> None:
        origin = Origin(self.backbone, read, is_running_statistic)
        weight.pretrained_origin = lambda: origin  # Keras and SavedModel look inside tuples, but not functions.

    def require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise InputError(
                f"Cannot use the backbone {self.backbone.name}: {problem}. Take config.json and the weights from one "
                "model, of a kind that docs/backbones.md lists."
            )

    def _read(self, key: str, axes: tuple[int, ...] | None) -> np.ndarray:
        with safe_open(self._tensors[key][0], "np") as file:
            values = file.get_tensor(key).astype(np.float32, copy=False)
        self.require(bool(np.isfinite(values).all()), f"{key} holds numbers that are not finite")
        return np.ascontiguousarray(values.transpose(axes)) if axes else values


def origins(network: Any) -> Iterator[tuple[Any, Origin]]:
    """The pretrained weights anywhere inside a Keras network."""
    for weight in network.weights:
        if hasattr(weight, "pretrained_origin"):
            yield weight, weight.pretrained_origin()
