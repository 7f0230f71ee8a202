"""The `strategy` engine: the step under tf.distribute."""

import signal
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from configs.errors import InputError, flag
from pipeline.console.command import STOP_SIGNALS, hidden_stderr, log
from pipeline.dataset import Dataset
from pipeline.machines import cluster
from pipeline.machines.tpus import Tpu
from trainer.engines import loops
from trainer.engines.base import Engine, StateSource, default_device, explained_failures, no_tpu, resolve_tpu
from trainer.engines.conductor import Conductor
from trainer.inputs import batches
from trainer.inputs.recipe import Recipe
from trainer.inputs.streams import training_stream
from trainer.kernels import runtime
from trainer.learning.built_model import BuiltModel, State, read_variables, write_variables
from trainer.learning.learner import Learner
from trainer.learning.moving_statistics import Average, shared_statistics
from trainer.model import Arrays, Tensors


def create_strategy(tpu: Tpu | None, cpu_replicas: int) -> Any:
    """None stands for one device, which needs no strategy."""
    rank, workers = cluster.task()
    if tpu or workers == 1:
        return local_strategy(tpu, cpu_replicas)
    log.info("Worker %d of %d is waiting for the others.", rank, workers)
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    with hidden_stderr():
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    for number, handler in handlers.items():  # TensorFlow has just taken SIGTERM for itself.
        signal.signal(number, handler)
    return strategy


def local_strategy(tpu: Tpu | None, cpu_replicas: int) -> Any:
    """Over the devices that this process can use with no other worker."""
    if tpu:
        resolver = resolve_tpu(tpu)
        try:
            tf.config.experimental_connect_to_cluster(resolver)
            tf.tpu.experimental.initialize_tpu_system(resolver)
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise no_tpu(tpu, error) from None
        return tf.distribute.TPUStrategy(resolver)
    if cpu_replicas > 1:
        logical = [tf.config.LogicalDeviceConfiguration()] * cpu_replicas
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
        devices = [f"CPU:{index}" for index in range(cpu_replicas)]
        return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
    return tf.distribute.MirroredStrategy() if len(tf.config.get_visible_devices("GPU")) > 1 else None


def replica_step(learner: Learner, average: Average) -> Callable[[Tensors], None]:
    """One replica's step. `average` takes the mean of each tensor over all replicas."""

    def step(batch: Tensors) -> None:
        with shared_statistics(learner.built, average):
            results = learner.gradients(batch)
        learner.apply(*tf.nest.pack_sequence_as(results, average(tf.nest.flatten(results))))

    return step


class StrategyEngine(Engine):
    name = "strategy"

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy
        self._has_peers = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self._inference: tuple[BuiltModel, Any] | None = None
        self.devices, self.device_type = default_device(), runtime.device_type_of(strategy)
        self.own_strategy = local_strategy(None, 1) if self._has_peers else strategy
        if strategy is not None:
            self.replicas = strategy.num_replicas_in_sync
            self.devices = f"{self.replicas} {self.device_type} replicas ({type(strategy).__name__.removesuffix('V2')})"

    def train(self, recipe: Recipe, dataset: Dataset, state: StateSource, supervisor: Conductor) -> None:
        recipe = recipe if self._strategy else loops.settled(recipe, self.device_type)
        with explained_failures(dataset, recipe):
            with (self._strategy or tf.distribute.get_strategy()).scope():
                learner = Learner(recipe, on_cpu=self.device_type == "CPU")
            write_variables(learner.state_variables, dict(state()))
            if len(set(self._from_every_worker(supervisor.step))) > 1:
                raise InputError(f"The workers found different checkpoints. Give all one shared {flag('model_dir')}.")
            call = (self._replicated_call if self._strategy else self._single_call)(learner, dataset, supervisor.step)
            take_report = learner.report_taker()

            def read_state() -> State:
                return read_variables(learner.state_variables)

            with supervisor.in_charge():
                # Workers have their own clocks and signals, but must run the same steps.
                while count := min(self._from_every_worker(supervisor.next_count())):
                    if recipe.config.train.max_minutes:
                        learner.end_schedule_at(min(self._from_every_worker(supervisor.schedule_end)))
                    call(supervisor.step, count)
                    supervisor.after_call(learner.to_report(take_report()), read_state)
                supervisor.finish(read_state)
                self._from_every_worker(0)  # No worker leaves before the chief has saved.

    def infer(self, host: BuiltModel, dataset: Dataset, split: str, batch_size: int) -> Iterator[Arrays]:
        if self._strategy is None or self._has_peers:  # With peers, the chief evaluates alone.
            yield from super().infer(host, dataset, split, batch_size)
            return
        strategy, size = self._strategy, batch_size // self.replicas
        if self._inference is None:
            with strategy.scope():
                built = BuiltModel(host.config, host.schema)
            self._inference = built, tf.function(lambda batch: strategy.run(built.infer, (batch,)), autograph=False)
        built, run = self._inference
        built.load(host.values())
        for stored in batches.in_batches(dataset, split, batch_size, pad=True):
            batch = batches.to_floats(stored, host.schema)

            def share(context: Any, batch: Tensors = batch) -> Tensors:
                return {name: value[context.replica_id_in_sync_group * size :][:size] for name, value in batch.items()}

            outputs = run(strategy.experimental_distribute_values_from_function(share))
            yield {name: tf.concat(strategy.experimental_local_results(v), 0).numpy() for name, v in outputs.items()}

    def _single_call(self, learner: Learner, dataset: Dataset, first_step: int) -> Callable[[int, int], None]:
        if not loops.fits_in_memory(dataset, learner.recipe):
            loop = loops.streaming_loop(
                learner, iter(loops.stream_to(self.device_type, dataset, learner.recipe, first_step))
            )
            return lambda _, count: loop(tf.constant(count))
        resident = loops.ResidentData(dataset, learner.recipe)
        loop = resident.loop(learner, {name: tf.Variable(v, trainable=False) for name, v in resident.read().items()})
        # Traced ahead, so that no call has to match its arguments to a trace.
        loop = loop.get_concrete_function(tf.TensorSpec((), tf.int32), resident.plan_spec)

        def call(step: int, count: int) -> None:
            count = min(count, resident.max_count)
            loop(tf.constant(count), tf.constant(resident.plan(step, count)))

        return call

    def _replicated_call(self, learner: Learner, dataset: Dataset, first_step: int) -> Callable[[int, int], None]:
        def stream(context: tf.distribute.InputContext) -> tf.data.Dataset:
            hosts = {"host": context.input_pipeline_id, "hosts": context.num_input_pipelines}
            return training_stream(dataset, learner.recipe, first_step, replicas=self.replicas, **hosts)

        iterator = iter(self._strategy.distribute_datasets_from_function(stream))
        step = replica_step(learner, lambda values: tf.distribute.get_replica_context().all_reduce("MEAN", values))
        loop = tf.function(
            lambda count: loops.repeat(count, lambda _: self._strategy.run(step, (next(iterator),))), autograph=False
        )
        return lambda _, count: loop(tf.constant(count))

    def _from_every_worker(self, value: int) -> list[int]:
        if not self._has_peers:
            return [value]
        own = self._strategy.experimental_distribute_values_from_function(lambda _: tf.constant([value], tf.int64))
        return list(self._strategy.gather(own, axis=0).numpy().tolist())
