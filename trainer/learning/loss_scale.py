"""Dynamic loss scaling, which keeps float16's small gradients from rounding to zero."""

import tensorflow as tf

from trainer.learning.optimizers import zero_variable

# Powers of two, so that scaling rounds nothing. The first and the period are Keras's.
FIRST_SCALE, LARGEST_SCALE = 2.0**15, 2.0**24
STEPS_BEFORE_DOUBLING = 2000


class LossScale:
    def __init__(self) -> None:
        # 0 stands for the first scale, since an engine starts at zero whatever a checkpoint lacks.
        self._scale = zero_variable((), tf.float32, "loss_scale")
        self._good_steps = zero_variable((), tf.int64, "good_steps")
        self.skipped_steps = zero_variable((), tf.int64, "skipped_steps")
        self.variables = {
            "loss_scale/scale": self._scale,
            "loss_scale/good_steps": self._good_steps,
            "loss_scale/skipped_steps": self.skipped_steps,
        }

    def value(self) -> tf.Tensor:
        return tf.where(self._scale > 0, self._scale, FIRST_SCALE)

    def adjust(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        """Whether to take this step. Given gradients that are averaged over the replicas, all of them answer alike.

        At a scale of 1 the scale is not to blame, so the step is taken and the run diverges as it would in float32.
        """
        scale = self.value()
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in gradients])
        is_taken = is_finite | (scale <= 1)
        good_steps = (self._good_steps + 1) * tf.cast(is_finite, tf.int64)
        doubles = good_steps >= STEPS_BEFORE_DOUBLING
        self._scale.assign(
            tf.where(is_taken, tf.where(doubles, tf.minimum(2 * scale, LARGEST_SCALE), scale), scale / 2)
        )
        self._good_steps.assign(good_steps * tf.cast(~doubles, tf.int64))
        self.skipped_steps.assign_add(tf.cast(~is_taken, tf.int64))
        return is_taken
