"""What an engine offers."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from configs.errors import InputError, StoppedError
from pipeline.dataset import Dataset
from pipeline.machines.tpus import Tpu
from trainer.engines.conductor import Conductor
from trainer.inputs import batches
from trainer.inputs.recipe import Recipe
from trainer.kernels import runtime
from trainer.learning.built_model import BuiltModel, State
from trainer.model import Arrays

StateSource = Callable[[], State]  # A function, so that the engine can free the arrays once they are on the device.


class Engine(abc.ABC):
    name: str
    devices: str
    replicas = 1
    own_strategy: Any = None  # For work that this process does alone, or None for its default device.

    @abc.abstractmethod
    def train(self, recipe: Recipe, dataset: Dataset, state: StateSource, supervisor: Conductor) -> None:
        """Runs steps from `state` for as long as the supervisor says. It leaves `state` as it was."""

    def infer(self, host: BuiltModel, dataset: Dataset, split: str, batch_size: int) -> Iterator[Arrays]:
        """BuiltModel.infer over a split in padded batches, with the weights in `host`."""
        for stored in batches.in_batches(dataset, split, batch_size, pad=True):
            yield {name: value.numpy() for name, value in host.compiled_infer(stored).items()}


def default_device() -> str:
    return "1 GPU" if runtime.default_device_type() == "GPU" else "CPU"


def resolve_tpu(tpu: Tpu) -> Any:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu.address)
        resolver.master()  # Only now is a name looked up.
    except Exception as error:  # The client's errors have no common class.
        raise no_tpu(tpu, error) from None
    return resolver


def no_tpu(tpu: Tpu, cause: object) -> InputError:
    first_line = str(cause).strip().partition("\n")[0].rstrip(".")
    hint = "Check --tpu, run `shardline doctor`, or remove --use_tpu."
    if not tpu.is_local and "://" not in tpu.address:
        hint += " A name works only from a Compute Engine VM in the TPU's zone; elsewhere pass --tpu=grpc://HOST:8470."
    return InputError(f"TensorFlow finds no TPU at {tpu.address}: {first_line}. {hint}")


@contextlib.contextmanager
def explained_failures(dataset: Dataset, recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise InputError(
            f"The device ran out of memory at a batch of {recipe.batch_size}. "
            "Lower --batch_size or runtime.memory_megabytes, raise train.accumulate, or set runtime.precision=bfloat16."
        ) from None
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise connection_lost(error.message.strip().splitlines()[0]) from None
    except tf.errors.OpError:
        dataset.verify()  # TensorFlow's own message doesn't name a corrupt shard.
        raise


def connection_lost(cause: str) -> StoppedError:
    return StoppedError(f"A device or worker went away ({cause}). Run the same command again to resume.")
