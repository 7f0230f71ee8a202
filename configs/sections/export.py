"""The `export` section."""

from typing import Any, Literal

from pydantic import field_validator

from configs.sections.base import Section, Selecting


class Export(Section):
    checkpoint: Selecting[Literal["last", "best", "auto"]] = "auto"
    """`best`, `last`, or `auto` for the best wherever val chose one."""
    formats: Selecting[tuple[Literal["saved_model", "onnx", "tflite", "tvm"], ...]] = ("saved_model",)
    """Any of `saved_model`, `onnx`, `tflite` and `tvm`."""
    tvm_cpu: Selecting[Literal["generic", "x86-64-v3", "x86-64-v4", "host"]] = "generic"
    """For faster code that needs a newer CPU: `x86-64-v3`, `x86-64-v4` or `host`."""

    @field_validator("formats", mode="before")
    @classmethod
    def _from_commas(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @property
    def has_edge_formats(self) -> bool:
        return bool(set(self.formats) - {"saved_model"})
