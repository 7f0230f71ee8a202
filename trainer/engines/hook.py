"""The shared schedule as a SessionRunHook, so that Estimator.train is called, and the graph built, once."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from trainer.engines.base import connection_lost
from trainer.engines.conductor import Conductor
from trainer.learning.built_model import BuiltModel, State, as_view
from trainer.learning.learner import Learner

v1 = tf.compat.v1

GROUP_BYTES = 128 * 2**20


def run_eagerly(action: Callable[[], object]) -> None:
    """Graph mode belongs to a thread, so a new one is eager."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(action).result()


def restore_keras_classes(built: BuiltModel) -> None:
    """Call it once a model_fn has traced its model.

    To build a layer in a graph, Keras 2.15 gives its class a legacy base, for the whole process. That breaks
    the eager copy that evaluates and exports. Making an instance eagerly swaps the base back.
    """
    classes: set[Any] = {
        type(layer) for network in built.model.networks.values() for layer in network._flatten_layers()
    }
    run_eagerly(lambda: [layer_class.__new__(layer_class) for layer_class in classes])


def load_variables(session: Any, variables: dict[str, tf.Variable], values: dict[str, np.ndarray]) -> None:
    """Through each variable's initializer, which adds no op to the graph."""
    for keys in _in_groups({key: variable for key, variable in variables.items() if key in values}):
        initializers = {key: variables[key].initializer for key in keys}
        session.run(list(initializers.values()), {op.inputs[1]: values[key] for key, op in initializers.items()})


def load_frozen(session: Any, built: BuiltModel) -> None:
    """Weights that no checkpoint holds. They are fed, since as constants they would stay in the graph as well."""
    load_variables(session, built.frozen, built.frozen_values())


def fetch_variables(session: Any, variables: dict[str, tf.Variable]) -> State:
    groups = (session.run({key: variables[key] for key in keys}) for keys in _in_groups(variables))
    return {key: as_view(value) for group in groups for key, value in group.items()}


def _in_groups(variables: dict[str, tf.Variable]) -> Iterator[list[str]]:
    """Each new kind of run optimises the graph again, which argues for few. Memory and gRPC argue for small."""
    ends = np.cumsum([variable.shape.num_elements() * variable.dtype.size for variable in variables.values()])
    for _, group in itertools.groupby(zip(ends // GROUP_BYTES, variables, strict=True), lambda pair: pair[0]):
        yield [key for _, key in group]


def run_options(scratch: str) -> dict[str, Any]:
    """Turns off Estimator's own checkpoints, summaries and logs: the supervisor does those for both engines."""
    off = dict.fromkeys(("save_checkpoints_steps", "save_checkpoints_secs", "log_step_count_steps"))
    return {"model_dir": scratch, "save_summary_steps": 0, **off}


def reportable(loss: tf.Tensor) -> tf.Tensor:
    """Estimator would stop at a NaN itself, before the supervisor can name the step."""
    return tf.where(tf.math.is_finite(loss), loss, 0.0)


class SupervisorHook(tf.compat.v1.train.SessionRunHook):
    """The model_fn sets `learner`. `start_call(session, step, count)` sets up one run and returns its feeds."""

    learner: Learner

    def __init__(self, supervisor: Conductor, state: State, start_call: Callable[[Any, int, int], Any]) -> None:
        self._supervisor, self._start_call = supervisor, start_call
        self._state: State | None = state
        self.on_start: Callable[[Any], None] = lambda _: None
        self.read_state = lambda session: fetch_variables(session, self.learner.state_variables)

    def begin(self) -> None:
        restore_keras_classes(self.learner.built)
        self._report = self.learner.report_taker()()

    def after_create_session(self, session: Any, coordinator: Any) -> None:
        if self._state is None:  # Estimator reconnects by itself, but to variables that have lost their values.
            raise connection_lost("the session was lost")
        variables = self.learner.state_variables
        zeros = {key: np.broadcast_to(np.zeros((), v.dtype.name), v.shape) for key, v in variables.items()}
        load_variables(session, variables, zeros | self._state)
        self._state = None
        load_frozen(session, self.learner.built)
        self.on_start(session)
        if not self._supervisor.next_count():
            coordinator.request_stop()

    def before_run(self, context: Any) -> Any:
        count = max(1, self._supervisor.next_count())  # A signal may have come since the last run, but this one is due.
        if self.learner.recipe.config.train.max_minutes:
            end = np.asarray(self._supervisor.schedule_end)
            load_variables(context.session, {"end": self.learner.schedule_end}, {"end": end})
        return v1.train.SessionRunArgs([], self._start_call(context.session, self._supervisor.step, count))

    def after_run(self, context: Any, _: Any) -> None:
        # A run of its own: fetched beside the train op, the step could be read before the loop has ended.
        report = self.learner.to_report(context.session.run(self._report))

        def read_state() -> State:
            return self.read_state(context.session)

        def supervise() -> None:
            self._supervisor.after_call(report, read_state)
            if not self._supervisor.next_count():
                self._supervisor.finish(read_state)
                context.request_stop()

        run_eagerly(supervise)  # Checkpoints, summaries and evaluation are eager code.
