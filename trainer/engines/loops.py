"""Many steps per call, in a loop inside the graph. Its length is an argument, so it never changes the result."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.schema import Schema
from trainer.inputs import batches, training_batches
from trainer.inputs.order import Order
from trainer.inputs.recipe import Recipe
from trainer.inputs.streams import training_stream
from trainer.kernels import runtime
from trainer.learning.learner import Learner

MAX_PLANNED_EXAMPLES = 2**20
PLAN_TYPE = tf.int64
PREFETCHED_BATCHES = 2


def repeat(count: tf.Tensor, body: Callable[[tf.Tensor], Any]) -> tf.Tensor:
    """Returns the count, since Estimator needs a tensor to run."""

    def iteration(index: tf.Tensor) -> list[tf.Tensor]:
        body(index)
        return [index + 1]

    return tf.nest.flatten(tf.while_loop(lambda index: index < count, iteration, [0], parallel_iterations=1))[0]


def fits_in_memory(dataset: Dataset, recipe: Recipe) -> bool:
    return dataset.count("train") * dataset.schema.example_bytes <= recipe.config.runtime.memory_megabytes * 2**20


def settled(recipe: Recipe, device_type: str) -> Recipe:
    """The recipe for one device. Nothing that is timed goes into it, so a resumed run compiles as it did before."""
    if device_type != "GPU":
        return recipe
    wanted = dataclasses.replace(recipe, on_gpu=True, host_has_xla=True)
    if not wanted.compiles_loop:
        return dataclasses.replace(recipe, on_gpu=True)
    if runtime.has_xla():
        log.info("XLA compiles the step, so the first is slow. --set=runtime.xla=false turns that off.")
        return wanted
    log.warning("XLA does not work on this GPU, so the step runs uncompiled, and slower. Run `shardline doctor`.")
    return dataclasses.replace(wanted, host_has_xla=False)


def stream_to(device_type: str, dataset: Dataset, recipe: Recipe, first_step: int) -> tf.data.Dataset:
    """The host makes the batches, and copies them to a GPU while it works on the step before."""
    with tf.device("CPU:0"):
        stream = training_stream(dataset, recipe, first_step)
    if device_type == "CPU":
        return stream
    return stream.apply(tf.data.experimental.prefetch_to_device(f"/{device_type}:0", PREFETCHED_BATCHES))


def streaming_loop(learner: Learner, iterator: Any) -> Any:
    """loop(count), on one device. XLA cannot compile an iterator, so it gets only the step."""
    step = learner.train_step
    if learner.recipe.compiles_loop:  # Only then, since a plain function would take its int32 arguments on the host.
        step = tf.function(step, autograph=False, jit_compile=True)
    return tf.function(lambda count: repeat(count, lambda _: step(iterator.get_next())), autograph=False)


def pool_specs(schema: Schema, examples: int) -> dict[str, tf.TensorSpec]:
    """The variables that hold a split. int32 fields keep their bits in uint32, which can live on a GPU."""
    return {
        name: tf.TensorSpec(spec.shape, tf.uint32 if spec.dtype == tf.int32 else spec.dtype)
        for name, spec in batches.stored_specs(schema, examples).items()
    }


def resident_loop(learner: Learner, pool: dict[str, tf.Variable]) -> Any:
    """loop(count, plan), on one device. A plan is [step, (example index, epoch), place in the batch]."""
    recipe = learner.recipe
    stored = batches.stored_specs(recipe.schema, recipe.batch_size)

    def step(row: tf.Tensor) -> None:
        examples = {name: tf.bitcast(tf.gather(pool[name], row[0]), spec.dtype) for name, spec in stored.items()}
        places = tf.range(row.shape[1], dtype=tf.int64)
        position = {"step": learner.step, "places": places, "indices": row[0], "epochs": row[1]}
        learner.train_step(training_batches.for_training(examples, recipe, **position))

    return tf.function(
        lambda count, plan: repeat(count, lambda index: step(plan[index])),
        autograph=False,
        jit_compile=recipe.compiles_loop,
    )


class ResidentData:
    """The training split, as stored, on one device. The host only says which examples each step takes.

    Nothing here is int32, which TensorFlow keeps on the host: XLA would refuse it, and each step would copy it.
    """

    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        self._dataset, self._recipe = dataset, recipe
        self._order = Order(dataset, recipe.config)
        # A plan has one shape whatever the count, so that XLA compiles once.
        self.max_count = max(1, min(recipe.config.train.log_every, MAX_PLANNED_EXAMPLES // recipe.batch_size))
        self.plan_shape = (self.max_count, 2, recipe.batch_size)
        self.plan_spec = tf.TensorSpec(self.plan_shape, PLAN_TYPE)
        self.specs = pool_specs(recipe.schema, self._order.total)
        self._planner = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[int, int], Future[np.ndarray]] = {}

    def read(self) -> dict[str, np.ndarray]:
        stored = next(batches.in_batches(self._dataset, "train", self._order.total))
        return {name: stored[name].view(spec.dtype.name) for name, spec in self.specs.items()}

    def plan(self, step: int, count: int) -> np.ndarray:
        """For `resident_loop`. The likely next one is made while the device works."""
        wanted = self._ahead.get((step, count)) or self._planner.submit(self._plan, step, count)
        self._ahead = {(step + count, count): self._planner.submit(self._plan, step + count, count)}
        return wanted.result()

    def _plan(self, step: int, count: int) -> np.ndarray:
        plan, size = np.zeros(self.plan_shape, PLAN_TYPE.name), self._recipe.batch_size
        for row, values in enumerate(self._order.take(step * size, count * size)):
            plan[:count, row] = values.reshape(count, size)
        return plan

    def loop(self, learner: Learner, pool: dict[str, tf.Variable]) -> Any:
        """loop(count, plan), where `pool` holds what `read` returned."""
        return resident_loop(learner, pool)
