"""Everything that decides the result of a step, apart from the data and the weights."""

import dataclasses
import math

from configs.errors import InputError
from configs.schema import Config
from pipeline.machines import cluster
from pipeline.machines.capacity import usable_bytes
from pipeline.schema import Schema
from trainer.kernels.runtime import is_estimator_stack, wants_determinism

LARGEST_BATCH = 2**24
_LOWER_THE_BATCH = "Lower train.batch_size or train.batch_per_replica."


@dataclasses.dataclass(frozen=True)
class Recipe:
    config: Config
    schema: Schema
    batch_size: int  # Global.
    train_examples: int = 1
    host_has_xla: bool = True
    on_gpu: bool = False  # Set by the engine that runs it on one.

    def __post_init__(self) -> None:
        if self.batch_size > LARGEST_BATCH:
            raise InputError(f"A batch of {self.batch_size:,} is past the limit, {LARGEST_BATCH:,}. {_LOWER_THE_BATCH}")

    def check_batch_fits(self) -> None:
        """Whatever the device, the hosts must hold a batch, as stored and as floats."""
        floats = 4 * sum(map(math.prod, self.schema.shapes.values()))
        needed, memory = self.batch_size * (self.schema.example_bytes + floats), usable_bytes()
        if needed > memory * cluster.task()[1]:
            raise InputError(
                f"A batch of {self.batch_size:,} takes {needed / 2**30:,.1f} GiB before any model sees it, "
                f"and this machine offers {memory / 2**30:,.1f} GiB. {_LOWER_THE_BATCH}"
            )

    @property
    def total_steps(self) -> int:
        return self.config.schedule.length(self.train_examples, self.batch_size)

    @property
    def last_step(self) -> int:
        return self.config.train.steps or self.total_steps

    @property
    def compiles_loop(self) -> bool:
        """Whether XLA compiles the loop on one device."""
        xla = self.config.runtime.xla
        if self.on_gpu and xla is not True:
            # A user's model may hold an op that XLA lacks, and XLA has no deterministic gradient for max pooling.
            is_safe = bool(self.config.model.implementation) and not wants_determinism()
            return self.host_has_xla and (is_safe if xla is None else bool(xla))
        return self.host_has_xla and not is_estimator_stack() if xla == "current_stack" else bool(xla)
