"""What a config says about a run's result, read from the effect that each key declares in configs/sections."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from configs.loader import flatten
from configs.schema import Config
from configs.sections.base import Effect

BACKBONE_KEY = "model.backbone"  # Known by its weights' digest, as the data is, and not by its name.
LENGTH_KEY = "the schedule's length"


def effects(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Effect]]:
    """Every key with its effect. A section's own declaration holds for all that is inside it."""
    for name, field in type(section).model_fields.items():
        value, key = getattr(section, name), prefix + name
        if declared := [mark for mark in field.metadata if isinstance(mark, Effect)]:
            yield key, declared[0]
        elif isinstance(value, BaseModel):
            yield from effects(value, f"{key}.")
        elif isinstance(value, dict) and value and all(isinstance(part, BaseModel) for part in value.values()):
            for part_name, part in value.items():
                yield from effects(part, f"{key}.{part_name}.")
        elif key != "optimizers":
            raise TypeError(f"The type of {key} must be wrapped in Fixed, Adjustable, Selecting or Free.")


def settings(config: Config, effect: Effect) -> dict[str, Any]:
    """The values of the keys with one effect."""
    keys = tuple(f"{key}." for key, declared in effects(config) if declared is effect)
    values = flatten(config.model_dump(mode="json"))
    return {key: value for key, value in values.items() if f"{key}.".startswith(keys) and value != {}}


def identity(config: Config) -> dict[str, Any]:
    """The keys that a run keeps for life. The data is known by its content, so where it lies is not one of them."""
    values = settings(config, Effect.FIXED)
    values["data.size"] = list(config.data.height_width)
    values["model.name"] = config.model.name.rpartition("/")[2]  # A model's file may move between machines.
    values.pop(BACKBONE_KEY, None)
    return values


def differences(saved: Config, wanted: Config) -> list[str]:
    """Why `wanted` is another run than `saved`."""
    old, new = identity(saved), identity(wanted)
    # The model's own keys come first: they say most about what is different.
    keys = sorted({**old, **new}, key=lambda key: (key != "model.name", not key.startswith("model.")))
    return [f"{key} is {old.get(key)} there but {new.get(key)} here" for key in keys if old.get(key) != new.get(key)]


def adjustments(saved: Config, wanted: Config, train_examples: int, batch_size: int) -> dict[str, tuple[Any, Any]]:
    """What would give other weights under `wanted`, though a run may go on under it: (before, after) by key."""
    old, new = (_course(config, train_examples, batch_size) for config in (saved, wanted))
    if wanted.train.patience or wanted.export.checkpoint != "last":  # Then evaluations choose the weights.
        old["train.evaluate_every"], new["train.evaluate_every"] = (c.train.evaluate_every for c in (saved, wanted))
    if wanted.train.patience and wanted.train.patience < (saved.train.patience or float("inf")):
        old["train.patience"], new["train.patience"] = saved.train.patience, wanted.train.patience
    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}


def _course(config: Config, train_examples: int, batch_size: int) -> dict[str, Any]:
    values = settings(config, Effect.ADJUSTABLE)
    del values["schedule.total_steps"], values["schedule.epochs"], values["schedule.least_steps"]
    # Under a constant rate, the length only says where to stop.
    if config.schedule.decay_share or config.schedule.warmup_share:
        values[LENGTH_KEY] = config.schedule.length(train_examples, batch_size)
    return values
