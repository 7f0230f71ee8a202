"""A moving average of the weights, which is what a run evaluates and ships when train.average_decay is set."""

import tensorflow as tf

from trainer.learning.built_model import State
from trainer.learning.optimizers import zero_variable

WEIGHTS, AVERAGE = "weights/", "average/"
# Until the decay takes over, the average looks back over about a tenth of the steps so far.
RAMP_STEPS = 9


class WeightAverage:
    """Batch norm's statistics are averaged too, so that they describe weights of the same age."""

    def __init__(self, weights: dict[str, tf.Variable], decay: float) -> None:
        self._decay = decay
        self._weights = {
            AVERAGE + key.removeprefix(WEIGHTS): weight
            for key, weight in weights.items()
            if decay and weight.dtype == tf.float32
        }
        self.variables = {key: zero_variable(w.shape, tf.float32, "average") for key, w in self._weights.items()}

    def update(self, step: tf.Tensor) -> None:
        """Step 0 copies the weights, so neither the zeros nor the random first weights leave a trace."""
        share = tf.maximum(1.0 - self._decay, RAMP_STEPS / (tf.cast(step, tf.float32) + RAMP_STEPS))
        for key, average in self.variables.items():
            average.assign_add(share * (self._weights[key] - average))


def averaged(state: State) -> State:
    """The state with its average, if it has one, in the place of its weights."""
    average = {WEIGHTS + key.removeprefix(AVERAGE): value for key, value in state.items() if key.startswith(AVERAGE)}
    return {key: value for key, value in state.items() if not key.startswith(AVERAGE)} | average
