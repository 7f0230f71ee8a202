"""The `runtime` section."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import Adjustable, Free, Section


class Runtime(Section):
    precision: Adjustable[Literal["float32", "bfloat16", "float16"]] = "float32"
    xla: Free[bool | Literal["current_stack"] | None] = None  # None: for a built-in model on one GPU.
    steps_per_call: Free[PositiveInt | None] = None
    memory_megabytes: Free[NonNegativeFloat] = 1024
    cpu_replicas: Free[Annotated[int, Field(ge=1, le=64)]] = 1
