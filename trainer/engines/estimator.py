"""The `estimator` engine on a CPU or one GPU."""

import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipeline.dataset import Dataset
from trainer.engines import loops
from trainer.engines.base import Engine, StateSource, default_device, explained_failures
from trainer.engines.conductor import Conductor
from trainer.engines.hook import SupervisorHook, load_variables, run_options, v1
from trainer.inputs.recipe import Recipe
from trainer.kernels import runtime
from trainer.learning.built_model import State, as_view
from trainer.learning.learner import Learner
from trainer.learning.optimizers import zero_variable


class EstimatorEngine(Engine):
    name = "estimator"

    def __init__(self) -> None:
        self.devices, self.device_type = default_device(), runtime.default_device_type()

    def train(self, recipe: Recipe, dataset: Dataset, state: StateSource, supervisor: Conductor) -> None:
        recipe = loops.settled(recipe, self.device_type)
        resident = loops.ResidentData(dataset, recipe) if loops.fits_in_memory(dataset, recipe) else None
        arguments: list[tf.Tensor] = []  # The loop's: a count and, for resident data, a plan.

        def start_call(session: Any, step: int, count: int) -> dict[tf.Tensor, Any]:
            if resident is None:
                return {arguments[0]: count}
            count = min(count, resident.max_count)
            return {arguments[0]: count, arguments[1]: resident.plan(step, count)}

        hook = SupervisorHook(supervisor, dict(state()), start_call)

        def input_fn() -> dict[str, Any]:
            """The whole source and not one batch, because the loop in the graph draws many batches a run."""
            if resident is None:
                stream = loops.stream_to(self.device_type, dataset, recipe, supervisor.step)
                iterator = v1.data.make_initializable_iterator(stream)
                hook.on_start = lambda session: session.run(iterator.initializer)
                return {"iterator": iterator}
            with tf.device(f"/{self.device_type}:0"):  # Estimator would put all that an input_fn makes on the host.
                pool = {name: zero_variable(spec.shape, spec.dtype, name) for name, spec in resident.specs.items()}
            hook.on_start = lambda session: load_variables(session, pool, resident.read())
            return pool

        def model_fn(features: dict[str, Any], mode: str) -> Any:
            hook.learner = Learner(recipe, v1.train.get_global_step(), on_cpu=self.device_type == "CPU")
            arguments.append(v1.placeholder(tf.int32, ()))
            if resident is None:
                loop = loops.streaming_loop(hook.learner, features["iterator"])
            else:
                arguments.append(v1.placeholder(resident.plan_spec.dtype, resident.plan_shape))
                loop = resident.loop(hook.learner, features)
            hook.read_state = _reader_without_copies(hook.learner.state_variables)
            # The hook loads these. Run as initializers, their first values would stay in memory as constants.
            loaded = (hook.learner.state_variables, hook.learner.built.frozen, features)
            skipped = {id(variable) for variables in loaded for variable in variables.values()}
            others = v1.variables_initializer([v for v in v1.global_variables() if id(v) not in skipped])
            always_ready = dict.fromkeys(("ready_op", "ready_for_local_init_op"), tf.constant([], tf.string))
            # The hook reads the losses from the learner, so Estimator is shown none.
            return tf.estimator.EstimatorSpec(
                mode,
                loss=tf.constant(0.0),
                train_op=loop(*arguments),
                scaffold=v1.train.Scaffold(others, **always_ready),
            )

        with tempfile.TemporaryDirectory() as scratch, explained_failures(dataset, recipe), supervisor.in_charge():
            config = tf.estimator.RunConfig(session_config=_session_config(), **run_options(scratch))
            tf.estimator.Estimator(model_fn, config=config).train(input_fn, hooks=[hook])


def _session_config() -> Any:
    """The loop is a function, which is optimised as it is first called. Inlined, it takes three times as long."""
    config = v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    return config


def _reader_without_copies(variables: dict[str, tf.Variable]) -> Callable[[Any], State]:
    """A fetch copies what it returns, but a py_function is handed the tensors themselves."""
    found: list[tf.Tensor] = []
    hand_over = tf.py_function(lambda *tensors: found.extend(tensors), list(variables.values()), [])

    def read(session: Any) -> State:
        session.run(hand_over)
        state = dict(zip(variables, map(as_view, found), strict=True))
        found.clear()
        return state

    return read
