"""Says how a config's training step would fare on a GPU. It traces the real loop, and runs none of it."""

import dataclasses
import re
from typing import Any

import tensorflow as tf

from configs.errors import InputError
from configs.schema import Config
from pipeline.schema import Schema
from trainer.engines import loops
from trainer.inputs.recipe import Recipe
from trainer.kernels import placement, runtime
from trainer.learning.learner import Learner
from trainer.learning.optimizers import zero_variable
from trainer.model import FrozenFeatureModel
from trainer.running import extraction
from trainer.running.replicated import input_spec

# Any count gives the same ops; it only moves a constant in the learning rate's schedule.
NOMINAL_EXAMPLES = 50_000


def feature_obstacles(model: FrozenFeatureModel) -> list[str]:
    """Of its frozen features, which run without XLA."""
    network = extraction.model_network(model, model.config.evaluate.test_time_augmentation)
    traced = tf.function(network, autograph=False).get_concrete_function(input_spec(model.schema.input.shape, "GPU"))
    return placement.summarize(placement.find_obstacles(traced.graph))


class TracedStep:
    def __init__(self, config: Config, schema: Schema) -> None:
        batch_size = config.train.batch_size or config.train.batch_per_replica
        self._recipe = Recipe(config, schema, batch_size, NOMINAL_EXAMPLES, on_gpu=True)
        self._learner = Learner(self._recipe)
        self._learner.built.check_interface(batch_size)
        self._pool = {n: zero_variable(spec.shape, spec.dtype, n) for n, spec in loops.pool_specs(schema, 2).items()}
        self._arguments = tf.TensorSpec((), tf.int32), tf.TensorSpec((2, 2, batch_size), loops.PLAN_TYPE)

    def obstacles(self) -> list[str]:
        """Without XLA, which hides copies but brings its own limits."""
        graph = self._loop(xla=False).get_concrete_function(*self._arguments).graph
        return placement.summarize(placement.find_obstacles(graph))

    def xla_obstacle(self) -> str | None:
        try:
            self._loop(xla=True).experimental_get_compiler_ir(*self._arguments)(stage="hlo")
        except (tf.errors.OpError, ValueError) as error:
            unsupported = re.search(r"unsupported operations.*?: (\w+) \(", str(error), re.DOTALL)
            return f"it has no {unsupported[1]}" if unsupported else str(error).strip().splitlines()[0]
        return None

    def verdict(self) -> str:
        """For the doctor. What only costs time is advice, and what would stop a run is a problem."""
        if not placement.has_gpu_kernels() or not runtime.has_xla():
            return "not checked, since this TensorFlow is built without GPU kernels or XLA"
        obstacles, xla_obstacle = self.obstacles(), self.xla_obstacle()
        if xla_obstacle and self._recipe.compiles_loop:
            raise InputError(f"XLA cannot compile the step: {xla_obstacle}. Set runtime.xla=false.")
        if xla_obstacle:
            lines = [f"XLA cannot compile the step: {xla_obstacle}."]
        else:
            use = "will on one GPU" if self._recipe.compiles_loop else "--set=runtime.xla=true asks it to"
            lines = [f"XLA can compile the step, and {use}."]
        if not obstacles:
            return "\n".join([*lines, "Without XLA, every op has a GPU kernel, and no step copies through the host."])
        hint = "Use int64 or floats in place of int32, tf.where in place of tf.cond, and ops that have a GPU kernel."
        return "\n".join([*lines, "Without XLA, these slow every step on a GPU:", *(f"- {o}" for o in obstacles), hint])

    def _loop(self, *, xla: bool) -> Any:
        config = self._recipe.config
        config = config.model_copy(update={"runtime": config.runtime.model_copy(update={"xla": xla})})
        self._learner.recipe = dataclasses.replace(self._recipe, config=config, host_has_xla=xla)
        return loops.resident_loop(self._learner, self._pool)
