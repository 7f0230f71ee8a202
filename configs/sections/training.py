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
    learning_rate: Fixed[PositiveFloat] = 1e-3
    beta_1: Fixed[BelowOne] = 0.9
    beta_2: Fixed[BelowOne] = 0.999
    rho: Fixed[BelowOne] = 0.9
    momentum: Fixed[BelowOne] = 0.9
    epsilon: Fixed[PositiveFloat] = 1e-7
    weight_decay: Fixed[NonNegativeFloat] = 0


class Schedule(Section):
    total_steps: Adjustable[Steps | None] = None
    epochs: Adjustable[PositiveFloat] = 10
    least_steps: Adjustable[NonNegativeInt] = 0  # Where epochs set the length.
    warmup_share: Adjustable[Share] = 0
    decay_share: Adjustable[Share] = 0
    shape: Adjustable[Literal["linear", "cosine"]] = "linear"

    def length(self, train_examples: int, batch_size: int) -> int:
        return self.total_steps or max(self.least_steps, math.ceil(self.epochs * train_examples / batch_size))


class Train(Section):
    steps: Selecting[Steps | None] = None
    batch_per_replica: Fixed[PositiveInt] = 1
    batch_size: Fixed[PositiveInt | None] = None
    shuffle_megabytes: Fixed[PositiveFloat] = 256
    accumulate: Adjustable[PositiveInt] = 1
    clip_norm: Fixed[PositiveFloat | None] = None
    average_decay: Fixed[BelowOne] = 0
    patience: Selecting[PositiveInt | None] = None
    max_minutes: Adjustable[PositiveFloat | None] = None  # It shortens the rate's schedule to fit.
    stall_seconds: Free[NonNegativeFloat] = 1800
    log_every: Free[PositiveInt] = 100
    evaluate_every: Selecting[NonNegativeInt] = 1000
    checkpoint_every: Free[PositiveInt] = 1000
    checkpoint_seconds: Free[PositiveFloat] = 300
    keep_checkpoints: Free[Annotated[int, Field(ge=2)]] = 3
