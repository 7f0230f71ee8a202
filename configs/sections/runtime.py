"""The `runtime` section."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import Adjustable, Free, Section


class Runtime(Section):
    precision: Adjustable[Literal["float32", "bfloat16", "float16"]] = "float32"
    """Or `bfloat16` or `float16`, with float32 weights."""
    xla: Free[bool | Literal["current_stack"] | None] = None
    """Compile the step: by default, a built-in model's on one GPU. `current_stack` is `true` except on 2.15's CPU."""
    steps_per_call: Free[PositiveInt | None] = None
    """Steps in each call of the engine. Unset, about two seconds' worth."""
    memory_megabytes: Free[NonNegativeFloat] = 1024
    """A larger training split is streamed."""
    cpu_replicas: Free[Annotated[int, Field(ge=1, le=64)]] = 1
    """Virtual replicas, to try a distributed run."""
