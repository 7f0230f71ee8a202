"""RuleOptimizer, from when TPUEstimator updated each weight group on its own."""

from typing import Any

import tensorflow as tf

from trainer.learning.learner import Learner
from trainer.learning.optimizers import WeightGroup


class RuleOptimizer(tf.compat.v1.train.Optimizer):
    """One weight group's update rule, as an optimizer that CrossShardOptimizer takes."""

    def __init__(self, learner: Learner, group: WeightGroup) -> None:
        super().__init__(use_locking=False, name=group.name)
        self._learner, self._group = learner, group

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:
        def update() -> tf.Tensor:
            self._learner.update_group(self._group, [gradient for gradient, _ in grads_and_vars])
            return tf.constant(True)

        return tf.function(update, autograph=False)().op
