"""A whole config. Its sections, with every key's type, default and limits, are in configs/sections."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, field_validator

from configs.errors import InputError
from configs.sections.augment import Augment
from configs.sections.base import Fixed, Free, Section, Seed
from configs.sections.data import Data, Limits
from configs.sections.evaluate import Evaluate
from configs.sections.export import Export
from configs.sections.gate import Gate
from configs.sections.models import ModelSettings, NoModel, UserModel, built_in_models
from configs.sections.operating_point import OperatingPoint
from configs.sections.runtime import Runtime
from configs.sections.training import Optimizer, Schedule, Train

FORMAT_VERSION = 2


class Config(Section):
    format_version: Free[Literal[2]] = 2
    """Of this file's format."""
    name: Free[Annotated[str, Field(pattern=r"^[^/\\]*[^/\\.][^/\\]*$")]]
    """Names the default folders. By default it is the file's name."""
    seed: Fixed[Seed] = 0
    """Seeds the weights, the data order, augmentation and dropout."""
    data: Data = Data()
    limits: Limits = Limits()
    model: SerializeAsAny[ModelSettings]
    augment: Augment = Augment()
    optimizers: dict[str, Optimizer] = {"main": Optimizer()}
    schedule: Schedule = Schedule()
    train: Train = Train()
    runtime: Runtime = Runtime()
    evaluate: Evaluate = Evaluate()
    operating_point: OperatingPoint = OperatingPoint()
    export: Export = Export()
    gate: Gate = Gate()

    @field_validator("model", mode="before")
    @classmethod
    def _as_its_own_section(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return model_section(value.get("name")).model_validate(value)
        return value

    def with_data(self, **keys: Any) -> "Config":
        return self.model_copy(update={"data": self.data.model_copy(update=keys)})


def model_section(name: object) -> type[ModelSettings]:
    return built_in_models().get(str(name), UserModel)


def check_divides(batch_size: int, replicas: int) -> None:
    if batch_size % replicas:
        below = batch_size // replicas * replicas
        nearest = " or ".join(f"--batch_size={size}" for size in (below, below + replicas) if size)
        raise InputError(f"A batch of {batch_size} does not divide among {replicas} shards. Use {nearest}.")


def check_has_model(config: Config) -> None:
    if config.model.has_frozen_features and config.augment != Augment():
        raise InputError(
            f"The {config.model.name} model computes each photo's features once, so it cannot use the augment keys. "
            f"Remove them, or use --config={config.model.name}_finetune."
        )
    if isinstance(config.model, NoModel):
        raise InputError(
            f"The config {config.name} prepares data, and has no model to train. "
            "Name your own with --set=model.name=file.py:Class; see docs/models.md."
        )
