"""The `optimizers`, `schedule` and `train` sections."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from configs.sections.base import (
    Adjustable,
    BelowOne,
    Fixed,
    Free,
    Section,
    Selecting,
    Share,
    Steps,
)


class Optimizer(Section):
    name: Fixed[Literal["adam", "rmsprop", "sgd", "muon"]] = "adam"
    """Or `rmsprop`, `sgd` (Nesterov) or `muon`."""
    learning_rate: Fixed[PositiveFloat] = 1e-3
    """At its peak."""
    beta_1: Fixed[BelowOne] = 0.9
    """For Adam."""
    beta_2: Fixed[BelowOne] = 0.999
    """For Adam."""
    rho: Fixed[BelowOne] = 0.9
    """For RMSprop."""
    momentum: Fixed[BelowOne] = 0.9
    """For SGD and Muon."""
    epsilon: Fixed[PositiveFloat] = 1e-7
    """Guards divisions."""
    weight_decay: Fixed[NonNegativeFloat] = 0
    """Decoupled from the gradient."""


class Schedule(Section):
    total_steps: Adjustable[Steps | None] = None
    """The schedule's length."""
    epochs: Adjustable[PositiveFloat] = 10
    """Its length, if `total_steps` is unset."""
    least_steps: Adjustable[NonNegativeInt] = 0
    """The fewest steps that `epochs` may give."""
    warmup_share: Adjustable[Share] = 0
    """The learning rate rises over this first share."""
    decay_share: Adjustable[Share] = 0
    """It falls to zero over this last share."""
    shape: Adjustable[Literal["linear", "cosine"]] = "linear"
    """Of that fall: `linear` or `cosine`."""

    def length(self, train_examples: int, batch_size: int) -> int:
        return self.total_steps or max(self.least_steps, math.ceil(self.epochs * train_examples / batch_size))


class Train(Section):
    steps: Selecting[Steps | None] = None
    """Where to stop, if before the schedule's end."""
    batch_per_replica: Fixed[PositiveInt] = 1
    """Examples a step, on each replica."""
    batch_size: Fixed[PositiveInt | None] = None
    """The global batch, in place of that."""
    shuffle_megabytes: Fixed[PositiveFloat] = 256
    """A larger dataset is shuffled by shard, then in windows of this size."""
    accumulate: Adjustable[PositiveInt] = 1
    """Work through each batch in so many parts, to save memory."""
    clip_norm: Fixed[PositiveFloat | None] = None
    """The largest norm of a loss's gradient."""
    average_decay: Fixed[BelowOne] = 0
    """Evaluate and export a moving average of the weights, as with 0.99."""
    patience: Selecting[PositiveInt | None] = None
    """End after so many evaluations on val with no new best."""
    max_minutes: Adjustable[PositiveFloat | None] = None
    """End after this much training. The schedule shrinks to fit."""
    stall_seconds: Free[NonNegativeFloat] = 1800
    """Exit 75 if a device or the chief is silent for so long. 0 waits for ever."""
    log_every: Free[PositiveInt] = 100
    """In steps."""
    evaluate_every: Selecting[NonNegativeInt] = 1000
    """In steps. With 0, only at the end."""
    checkpoint_every: Free[PositiveInt] = 1000
    """In steps."""
    checkpoint_seconds: Free[PositiveFloat] = 300
    """Also save after this time."""
    keep_checkpoints: Free[Annotated[int, Field(ge=2)]] = 3
    """Besides the best."""
