"""Chooses the engine and loads TensorFlow. Importing this module does not load it."""

import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from configs.errors import InputError
from pipeline.console.command import hidden_stderr, is_verbose
from pipeline.formats.charts import import_matplotlib
from pipeline.machines import cluster
from pipeline.machines.allocator import keep_freed_memory, long_lived
from pipeline.machines.tpus import ESTIMATOR_GENERATIONS, Tpu


def installed_version(*distributions: str) -> str | None:
    for name in distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return None


def is_estimator_stack() -> bool:
    return (installed_version("tensorflow", "tensorflow-cpu", "tensorflow-tpu") or "").startswith("2.15.")


def has_estimator() -> bool:
    return is_estimator_stack() and importlib.util.find_spec("tensorflow_estimator") is not None


def estimator_obstacle(tpu: Tpu | None, cpu_replicas: int) -> str | None:
    """Why the estimator engine cannot serve, if it cannot."""
    if not has_estimator():
        return "it needs TensorFlow 2.15 and tensorflow-estimator, on Python 3.10 or 3.11"
    if tpu and tpu.generation not in (None, *ESTIMATOR_GENERATIONS):
        return f"TPUEstimator does not run on {tpu.generation}"
    if cluster.task()[1] > 1:
        return "TF_CONFIG names several workers"
    return "runtime.cpu_replicas is above 1" if cpu_replicas > 1 else None


def load_tensorflow(tpu: Tpu | None = None, *, as_guest: bool = False) -> Any:
    """Imports TensorFlow. A command gets it quiet and tuned, which lasts as long as the process.

    `as_guest` is for a user's own process: its logging, warnings, signal handlers and allocator stay as they were.
    """
    if as_guest:
        with warnings.catch_warnings(), hidden_stderr():  # The libraries add filters as they load.
            return _import_tensorflow()
    _set_variables(tpu)
    keep_freed_memory()
    with hidden_stderr(), long_lived(freezes="tensorflow" not in sys.modules):
        tf = _import_tensorflow()
    if not is_verbose():
        tf.get_logger().setLevel("CRITICAL")
    return tf


def _set_variables(tpu: Tpu | None) -> None:
    """What TensorFlow reads as it loads. The user's own values win."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on all but recent Intel CPUs.
    if not is_verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if tpu and tpu.is_local and importlib.util.find_spec("libtpu") and installed_version("tensorflow-tpu"):
        os.environ.setdefault("PJRT_DEVICE", "TPU")
        os.environ.setdefault("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")
        os.environ.setdefault("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", importlib.import_module("libtpu").get_library_path())


def _import_tensorflow() -> Any:
    import_matplotlib()  # Keras 3 would import it unguarded.
    try:
        import keras  # noqa: F401
        import tensorflow as tf
    except ImportError as error:
        raise InputError(f"TensorFlow does not load: {error}. Run `shardline doctor`.") from None
    # Else the first process takes all of a GPU's memory, and a second, such as the gate's, finds none.
    # TensorFlow refuses if it has already started or the GPU is divided up, and then the user's choice stands.
    for gpu in tf.config.list_physical_devices("GPU"):
        if tf.config.experimental.get_memory_growth(gpu) is None:
            with contextlib.suppress(RuntimeError, ValueError):
                tf.config.experimental.set_memory_growth(gpu, True)
    return tf


def default_device_type() -> str:
    """Where TensorFlow puts a step that no strategy places."""
    import tensorflow as tf

    return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"


def device_type_of(strategy: Any) -> str:
    import tensorflow as tf

    if strategy is None:
        return default_device_type()
    return str(tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Otherwise a TPU, or a GPU from Ampere on, multiplies float32 with errors of a thousandth or more."""
    import tensorflow as tf

    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def wants_determinism() -> bool:
    """Whether the user has asked for deterministic GPU kernels, as with TF_DETERMINISTIC_OPS=1."""
    from tensorflow.python.framework.config import is_op_determinism_enabled

    return bool(is_op_determinism_enabled())


@functools.cache
def has_xla() -> bool:
    """Whether XLA compiles for the default device; tensorflow-tpu's compiles for TPUs alone.

    Asking also hides XLA's announcement of a process's first compilation, which ignores the log level.
    """
    import tensorflow as tf

    with hidden_stderr(), contextlib.suppress(tf.errors.OpError):
        # On a GPU, tanh and powers need CUDA's libdevice, which can be missing where a sum still compiles.
        tf.function(lambda value: tf.tanh(value) ** value, jit_compile=True, autograph=False)(tf.zeros(()))
        return True
    return False
