"""The engines, which run a Learner's steps on devices. All else is shared between them."""

import shutil

import tensorflow as tf

from configs.schema import Config
from pipeline.console.command import log
from pipeline.machines.tpus import Tpu
from trainer.engines.base import Engine


def create_engine(name: str, tpu: Tpu | None, config: Config, model_dir: str) -> Engine:
    """`name` may be "auto" only where Estimator is installed and suits the TPU and the cluster."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus and not tpu and shutil.which("nvidia-smi"):
        log.warning("An NVIDIA driver is installed, but TensorFlow sees no GPU. Run `shardline doctor`.")
    if name == "strategy" or (name == "auto" and len(gpus) > 1 and not tpu):
        from trainer.engines.strategy import StrategyEngine, create_strategy

        return StrategyEngine(create_strategy(tpu, config.runtime.cpu_replicas))
    if tpu:
        from trainer.engines.tpu_estimator import TpuEstimatorEngine

        return TpuEstimatorEngine(tpu, model_dir)
    from trainer.engines.estimator import EstimatorEngine

    return EstimatorEngine()
