"""The `estimator` engine on a TPU: TPUEstimator, with CrossShardOptimizer around the shared update."""

import contextlib
import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.machines.tpus import Tpu
from trainer.engines.base import Engine, StateSource, explained_failures, no_tpu, resolve_tpu
from trainer.engines.conductor import Conductor
from trainer.engines.hook import (
    SupervisorHook,
    load_frozen,
    load_variables,
    reportable,
    restore_keras_classes,
    run_options,
    v1,
)
from trainer.engines.watchdog import Watchdog
from trainer.inputs import streams
from trainer.inputs.recipe import Recipe
from trainer.learning.built_model import BuiltModel
from trainer.learning.learner import Gradients, Learner
from trainer.learning.moving_statistics import shared_statistics
from trainer.model import Arrays, Tensors
from trainer.reporting import summaries

ITERATIONS_COLLECTION = "tpu_estimator_iterations_per_loop"


class LearnerOptimizer(tf.compat.v1.train.Optimizer):
    """Dresses Learner.apply as the only kind of optimizer that CrossShardOptimizer takes."""

    def __init__(self, learner: Learner, losses: tf.Tensor) -> None:
        super().__init__(use_locking=False, name="learner")
        self._learner, self._losses = learner, losses

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:
        found = (gradient for gradient, _ in grads_and_vars)
        gradients = [[next(found) for _ in group.weights] for group in self._learner.groups]
        return _as_op(lambda: self._learner.apply(self._losses, gradients))


def shard_step(learner: Learner, batch: Tensors, shards: int) -> tuple[tf.Tensor, tf.Operation]:
    """One shard's step: the losses averaged over all shards, and the op that trains."""

    def average(values: list[tf.Tensor]) -> list[tf.Tensor]:
        return [v1.tpu.cross_replica_sum(value / shards) for value in values]

    def own_gradients(batch: Tensors) -> tuple[tf.Tensor, Gradients]:
        with shared_statistics(learner.built, average):
            return learner.gradients(batch)

    losses, gradients = tf.function(own_gradients, autograph=False)(batch)
    [losses] = average([losses])
    weights = [weight for group in learner.groups for weight in group.weights.values()]
    # CrossShardOptimizer.apply_gradients sums. Only its own compute_gradients would divide.
    shares = [(gradient / shards, weight) for gradient, weight in zip(tf.nest.flatten(gradients), weights, strict=True)]
    return losses, v1.tpu.CrossShardOptimizer(LearnerOptimizer(learner, losses)).apply_gradients(shares)


def _as_op(action: Callable[[], object]) -> tf.Operation:
    """A graph runs only what an output depends on; a tf.function runs all its assignments, in order."""
    return tf.function(lambda: action() or tf.constant(True), autograph=False)().op


class TpuEstimatorEngine(Engine):
    name = "estimator"

    def __init__(self, tpu: Tpu, model_dir: str) -> None:
        self._resolver = resolve_tpu(tpu)
        self._summary_folder = storage.join(summaries.folder_for(model_dir), "tpu")
        self._is_training = False
        try:
            with tf.Graph().as_default():  # In eager mode TensorFlow would list only this machine's devices.
                self.replicas = self._resolver.get_tpu_system_metadata().num_cores
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise no_tpu(tpu, error) from None
        if not self.replicas:
            raise no_tpu(tpu, "it reports no cores.")
        self.devices = f"{self.replicas} TPU cores at {tpu.address} (TPUEstimator)"

    def train(self, recipe: Recipe, dataset: Dataset, state: StateSource, supervisor: Conductor) -> None:
        def start_call(session: Any, step: int, count: int) -> None:
            # TPUEstimator's infeed and its loop both read this variable, after our hook has run.
            for iterations in session.graph.get_collection(ITERATIONS_COLLECTION):
                iterations.load(count, session)

        hook = SupervisorHook(supervisor, dict(state()), start_call)

        def input_fn(params: dict[str, Any]) -> tf.data.Dataset:
            replicas = recipe.batch_size // params["batch_size"]
            _, host, hosts, _ = params["context"].current_input_fn_deployment()
            return streams.training_stream(dataset, recipe, supervisor.step, replicas=replicas, host=host, hosts=hosts)

        def model_fn(features: Tensors, mode: str, params: dict[str, Any]) -> Any:
            with tf.init_scope():  # Keras builds with placeholders, which cannot be in a TPU's loop.
                learner = hook.learner = Learner(recipe, v1.train.get_global_step())
            losses, train_op = shard_step(learner, features, recipe.batch_size // params["batch_size"])
            with tf.control_dependencies([train_op]):
                step = learner.step.read_value()
            host_call = self._summary_call(learner, recipe.config.train.log_every), [step[None], losses[None]]
            return v1.estimator.tpu.TPUEstimatorSpec(
                mode, loss=reportable(losses[0]), train_op=train_op, host_call=host_call
            )

        self._is_training = True
        try:
            with tempfile.TemporaryDirectory() as scratch, explained_failures(dataset, recipe), supervisor.in_charge():
                estimator = self._estimator(model_fn, scratch, recipe.batch_size, recipe.config.train.log_every)
                _keep_sigint(estimator)
                with _explained_numerics(supervisor):
                    estimator.train(input_fn, hooks=[hook], max_steps=recipe.last_step)
        finally:
            self._is_training = False

    def infer(self, host: BuiltModel, dataset: Dataset, split: str, batch_size: int) -> Iterator[Arrays]:
        """Through `predict`, since images and whole-split metrics need every example's outputs on the host."""
        if self._is_training:  # A second session would reset the TPU under the first, so this machine evaluates.
            yield from super().infer(host, dataset, split, batch_size)
            return
        weights = host.values()

        def input_fn(params: dict[str, Any]) -> tf.data.Dataset:
            return streams.evaluation_stream(dataset, split, params["batch_size"])

        def model_fn(features: Tensors, mode: str, params: dict[str, Any]) -> Any:
            with tf.init_scope():
                built = BuiltModel(host.config, host.schema)
            outputs = tf.function(built.infer, autograph=False)(features)
            restore_keras_classes(built)

            def load(_: Any, session: Any) -> None:
                load_variables(session, built.variables, weights)
                load_frozen(session, built)

            return v1.estimator.tpu.TPUEstimatorSpec(
                mode, predictions=outputs, scaffold_fn=lambda: v1.train.Scaffold(init_fn=load)
            )

        watchdog = Watchdog(host.config.train.stall_seconds, lambda: "Every checkpoint is kept.")
        with tempfile.TemporaryDirectory() as scratch:
            estimator = self._estimator(model_fn, scratch, batch_size, iterations=1, per_core_input=False)
            yield from _on_own_thread(lambda: estimator.predict(input_fn, yield_single_examples=False), watchdog)

    def _estimator(
        self, model_fn: Callable[..., Any], scratch: str, batch_size: int, iterations: int, per_core_input: bool = True
    ) -> Any:
        tpu = v1.estimator.tpu
        feeding = tpu.InputPipelineConfig.PER_HOST_V2 if per_core_input else tpu.InputPipelineConfig.PER_HOST_V1
        settings = tpu.TPUConfig(iterations_per_loop=iterations, per_host_input_for_training=feeding)
        return tpu.TPUEstimator(
            model_fn,
            config=tpu.RunConfig(settings, cluster=self._resolver, **run_options(scratch)),
            use_tpu=True,
            train_batch_size=batch_size,
            predict_batch_size=batch_size,
            export_to_tpu=False,
        )

    def _summary_call(self, learner: Learner, period: int) -> Callable[[tf.Tensor, tf.Tensor], Any]:
        """Runs on the TPU's host, with a row from every core, and writes single steps' losses."""

        def write(steps: tf.Tensor, losses: tf.Tensor) -> Any:
            writer = tf.summary.create_file_writer(self._summary_folder)
            with writer.as_default(), tf.summary.record_if(tf.equal(steps[0] % period, 0)):
                for index, name in enumerate(learner.loss_names):
                    tf.summary.scalar(f"loss/{name}", losses[0, index], steps[0])
            return v1.summary.all_v2_summary_ops()

        return write


def _keep_sigint(estimator: Any) -> None:
    """Takes out TPUEstimator's hook that, before every run, sets SIGINT to kill the process at once.

    A later hook of ours could set it back, but would leave a moment in which Ctrl-C loses the checkpoint.
    """
    call_model_fn = estimator._call_model_fn

    def without_hook(*arguments: Any, **options: Any) -> Any:
        spec = call_model_fn(*arguments, **options)
        hooks = [hook for hook in spec.training_hooks if type(hook).__name__ != "InstallSignalHandlerHook"]
        return spec._replace(training_hooks=hooks)

    estimator._call_model_fn = without_hook


@contextlib.contextmanager
def _explained_numerics(supervisor: Conductor) -> Iterator[None]:
    """TPUEstimator checks the weights at the end of each run, and so fails before the supervisor hears of a NaN."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if getattr(error.op, "type", None) != "CheckNumerics":
            raise
        raise supervisor.diverged(
            f"A weight is not finite in the call that began after step {supervisor.step}."
        ) from None


def _on_own_thread(start: Callable[[], Generator[Arrays, None, None]], watchdog: Watchdog) -> Iterator[Arrays]:
    """An open `predict` generator keeps its thread in graph mode, and whoever reads it runs eager code."""
    with watchdog, ThreadPoolExecutor(1) as thread:
        generator = start()
        try:
            while (item := thread.submit(next, generator, None).result()) is not None:
                with watchdog.paused():
                    yield item
        finally:
            thread.submit(generator.close).result()
