"""Runs a frozen network on every replica, in batches of one shape, while the host decodes and writes."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.machines.capacity import usable_cores
from trainer.kernels import runtime

Network = Callable[[tf.Tensor], tf.Tensor]

# A replica's batch, in images of 224x224. A CPU is fastest with a batch that stays in its cache.
CPU_BATCH, ACCELERATOR_BATCH, MOST_IN_A_BATCH = 2, 64, 128


def input_spec(shape: tuple[int, ...], device_type: str) -> tf.TensorSpec:
    """One replica's batch."""
    pixels = (CPU_BATCH if device_type == "CPU" else ACCELERATOR_BATCH) * 224**2
    return tf.TensorSpec((min(MOST_IN_A_BATCH, max(1, pixels // math.prod(shape[:2]))), *shape))


class Replicated:
    def __init__(self, build: Callable[[], Network], shape: tuple[int, ...], strategy: Any) -> None:
        """`strategy` is None for one device."""
        self._strategy = strategy or tf.distribute.get_strategy()
        device_type = runtime.device_type_of(strategy)
        spec = input_spec(shape, device_type)
        self.batch_size = spec.shape[0] * self._strategy.num_replicas_in_sync
        with self._strategy.scope():
            network = build()
        self._run = tf.function(lambda pixels: self._strategy.run(network, (pixels,)), autograph=False)
        self._run.get_concrete_function(self._spread(tf.zeros((self.batch_size, *shape))))  # Before threads share it.
        self._threads = 1
        if strategy is None and device_type == "CPU":  # One batch's small ops run beside another's products.
            self._threads = usable_cores() if tf.config.threading.get_intra_op_parallelism_threads() == 1 else 2

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        return tf.concat(self._strategy.experimental_local_results(self._run(self._spread(pixels))), 0)

    def map(self, batches: Iterable[tf.Tensor], dtype: str) -> Iterator[np.ndarray]:
        """In order. Some batches are under way while the caller works."""
        host, pending = tf.zeros(()).device, collections.deque[Future[np.ndarray]]()

        def run(pixels: tf.Tensor) -> np.ndarray:
            with tf.device(host):  # A remote TPU's host is the default device of this thread alone.
                if not tf.reduce_all(tf.math.is_finite(features := self(pixels))):
                    raise InputError(
                        "The backbone gives features that are not finite. Check its files, or change model.backbone."
                    )
                return np.asarray(tf.cast(features, dtype))

        pool = ThreadPoolExecutor(self._threads)
        try:
            for pixels in batches:
                pending.append(pool.submit(run, pixels))
                if len(pending) > 2 * self._threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _spread(self, pixels: tf.Tensor) -> Any:
        shares = tf.split(pixels, self._strategy.num_replicas_in_sync)
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group]
        )
