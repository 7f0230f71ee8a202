"""The order of training examples: a function of the seed and the epoch, in memory and streamed alike.

Each epoch shuffles the shards, groups them into windows of about train.shuffle_megabytes, and shuffles
the examples within each window. Batches run on across epochs, so all are full and no example is dropped.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from configs.schema import Config
from pipeline.dataset import Dataset
from trainer.randomness import EXAMPLE_ORDER, SHARD_ORDER, hash32


class Order:
    def __init__(self, dataset: Dataset, config: Config) -> None:
        shards = dataset.shards("train")
        self.seed = config.seed
        self.counts = np.array([shard.examples for shard in shards], np.int64)
        self.starts = np.cumsum(self.counts) - self.counts
        self.total = int(self.counts.sum())
        self.windows = math.ceil(sum(shard.size for shard in shards) / (config.train.shuffle_megabytes * 2**20))
        self.shards_per_window = math.ceil(len(shards) / self.windows)
        self._last_epoch: tuple[int, np.ndarray] | None = None

    def shard_order(self, epoch: Any) -> Any:
        return self._shuffle(SHARD_ORDER, epoch, np.arange(len(self.counts)))

    def example_order(self, epoch: Any, indices: Any) -> Any:
        """The positions in `indices`, one window's examples, in the order they are trained on."""
        return self._shuffle(EXAMPLE_ORDER, epoch, indices)

    def take(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The example index and the epoch of `count` consecutive positions in the endless order."""
        epochs = np.arange(first // self.total, (first + count - 1) // self.total + 1)
        if self.windows == 1 and len(epochs) > 2:  # A tiny dataset passes thousands of epochs in a call.
            indices = self.example_order(epochs[:, None], np.arange(self.total)).ravel()
        else:
            indices = np.concatenate([self._epoch(epoch) for epoch in epochs.tolist()])
        return indices[first % self.total :][:count], np.arange(first, first + count) // self.total

    def _epoch(self, epoch: int) -> np.ndarray:
        if self._last_epoch is None or self._last_epoch[0] != epoch:
            shards, parts = self.shard_order(epoch), []
            for first in range(0, len(shards), self.shards_per_window):
                window = shards[first : first + self.shards_per_window]
                indices = np.concatenate([self.starts[shard] + np.arange(self.counts[shard]) for shard in window])
                parts.append(indices[self.example_order(epoch, indices)])
            self._last_epoch = epoch, np.concatenate(parts)
        return self._last_epoch[1]

    def _shuffle(self, purpose: int, epoch: Any, indices: Any) -> Any:
        # The hash is invertible in its last counter, so there are no ties for two sorts to break differently.
        keys = hash32(purpose, self.seed, epoch, indices)
        return tf.argsort(tf.cast(keys, tf.int64)) if tf.is_tensor(keys) else np.argsort(keys)
