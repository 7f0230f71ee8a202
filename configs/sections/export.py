"""The `export` section."""

from typing import Any, Literal

from pydantic import field_validator

from configs.sections.base import Section, Selecting


class Export(Section):
    checkpoint: Selecting[Literal["last", "best", "auto"]] = "auto"
    formats: Selecting[tuple[Literal["saved_model", "onnx", "tflite", "tvm"], ...]] = ("saved_model",)
    tvm_cpu: Selecting[Literal["generic", "x86-64-v3", "x86-64-v4", "host"]] = "generic"

    @field_validator("formats", mode="before")
    @classmethod
    def _from_commas(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @property
    def has_edge_formats(self) -> bool:
        return bool(set(self.formats) - {"saved_model"})
