"""The `data` keys that say how to read a source: which files make which examples."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from configs.sections.base import Fixed, Free, Section

LayoutName = Literal[
    "class_folders", "table", "names", "two_folders", "marked_names", "outlines", "side_by_side", "tfrecords", "arrays",
    "unlabelled", "good_folders", "boxes",
]  # fmt: skip
Text = Annotated[str, Field(min_length=1)]
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
MASK_VALUE = re.compile(r"(?:#|0x)([0-9a-fA-F]{6})|(\d{1,8})(?:-(\d{1,8}))?|other")


class Layout(Section):
    layout: Fixed[LayoutName | None] = None
    strict: Free[bool] = True  # Without it, a doubtful reading gets only a warning.
    classes: Fixed[tuple[str, ...] | None] = None
    text_encoding: Fixed[str | None] = None
    split_folders: Fixed[dict[str, Literal["train", "val", "test", "unlabelled"]] | None] = None
    split_lists: Fixed[Text | Literal[False] | None] = None
    label_pattern: Fixed[Text | None] = None
    label_table: Fixed[Text | tuple[Text, ...] | None] = None
    file_column: Fixed[Text | None] = None
    label_column: Fixed[Text | tuple[Text, ...] | None] = None
    label_separator: Fixed[Text | Literal[False] | None] = None
    split_column: Fixed[Text | Literal[False] | None] = None
    group_column: Fixed[str | Literal[False] | None] = None
    input_folder: Fixed[Text | None] = None
    target_folder: Fixed[Text | None] = None
    input_affix: Fixed[Text | None] = None
    target_affix: Fixed[Text | None] = None
    image_key: Fixed[Text | None] = None
    label_key: Fixed[Text | None] = None
    # A run knows its data by content, so these need not be part of what it is.
    include: Free[Annotated[tuple[Text, ...], OneOrMore] | None] = None
    exclude: Free[Annotated[tuple[Text, ...], OneOrMore] | None] = None
    class_depth: Free[Annotated[tuple[PositiveInt, ...], OneOrMore] | None] = None
    presence_column: Free[Text | Literal[False] | None] = None
    uncertain_flags: Free[Literal["absent", "present", "skip"] | None] = None
    numbers_as_classes: Free[bool] = False
    decimal_mark: Free[Literal["point", "comma"] | None] = None
    good_classes: Free[Annotated[tuple[Text, ...], OneOrMore] | None] = None
    mask_values: Free[dict[str, Text] | None] = None
    mask_frame: Free[Literal["stored", "upright"] | None] = None
    missing_masks: Free[Literal["background", "skip"] | None] = None
    box_frame: Free[Literal["stored", "upright"] | None] = None
    missing_boxes: Free[Literal["background", "skip"] | None] = None
    several_masks: Free[Literal["union", "classes"] | None] = None

    @field_validator("mask_values")
    @classmethod
    def _are_mask_values(cls, values: dict[str, str] | None) -> dict[str, str] | None:
        if not all(map(MASK_VALUE.fullmatch, values or ())):
            raise ValueError("each key is a number, a range such as 1-9, a colour such as 0xfa3253, or `other`")
        return values

    @field_validator("classes")
    @classmethod
    def _are_distinct(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if classes is not None and (not classes or len(set(classes)) < len(classes)):
            raise ValueError("list each class once")
        return classes

    @field_validator("text_encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode("utf-8" if name is None else name)
        except LookupError:
            raise ValueError("name an encoding as Python does, such as cp1252, shift_jis or utf-16") from None
        return name

    @field_validator("label_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"give a regular expression ({error})") from None
        return pattern
