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
    """The [layout](data.md#layouts), where more than one fits."""
    strict: Free[bool] = True
    """With `false`, a doubtful source gets a warning in place of an error."""
    classes: Fixed[tuple[str, ...] | None] = None
    """The class names, in order. It also names numbered labels."""
    text_encoding: Fixed[str | None] = None
    """Of tables and of names in archives, if it is not UTF-8."""
    split_folders: Fixed[dict[str, Literal["train", "val", "test", "unlabelled"]] | None] = None
    """Maps a folder's name or a split column's value to `train`, `val`, `test` or `unlabelled`."""
    split_lists: Fixed[Text | Literal[False] | None] = None
    """The folder that holds `train.txt`, or `false`."""
    label_pattern: Fixed[Text | None] = None
    """A regular expression for file names. Its group `label`, or else its first, is the class."""
    label_table: Fixed[Text | tuple[Text, ...] | None] = None
    """The table, a sheet as in `a.xlsx#Sheet1`, or a list of them."""
    file_column: Fixed[Text | None] = None
    """The column that names the images."""
    label_column: Fixed[Text | tuple[Text, ...] | None] = None
    """The label's column, or a list of flag columns or regression targets."""
    label_separator: Fixed[Text | Literal[False] | None] = None
    """What separates several labels in a cell, or `false`."""
    split_column: Fixed[Text | Literal[False] | None] = None
    """The split's column, or `false`."""
    group_column: Fixed[str | Literal[False] | None] = None
    """The group's column or TFRecord feature, or `false`."""
    input_folder: Fixed[Text | None] = None
    """The folder of inputs, for pairs and masks."""
    target_folder: Fixed[Text | None] = None
    """The folder of targets or masks."""
    input_affix: Fixed[Text | None] = None
    """How the inputs' names start or end."""
    target_affix: Fixed[Text | None] = None
    """The same for targets, such as `_clean`."""
    image_key: Fixed[Text | None] = None
    """A TFRecord's image feature."""
    label_key: Fixed[Text | None] = None
    """A TFRecord's label feature."""
    # A run knows its data by content, so these need not be part of what it is.
    include: Free[Annotated[tuple[Text, ...], OneOrMore] | None] = None
    """Use only the images that match these patterns."""
    exclude: Free[Annotated[tuple[Text, ...], OneOrMore] | None] = None
    """Leave out the files and folders that match these patterns."""
    class_depth: Free[Annotated[tuple[PositiveInt, ...], OneOrMore] | None] = None
    """The level of folders that holds the classes. `[1,2]` joins two levels."""
    presence_column: Free[Text | Literal[False] | None] = None
    """A column whose 0 means that the row's label is absent, or `false`."""
    uncertain_flags: Free[Literal["absent", "present", "skip"] | None] = None
    """What a flag of -1 means: `absent`, `present`, or `skip` the row."""
    numbers_as_classes: Free[bool] = False
    """Confirms that labels which look like measurements are classes."""
    decimal_mark: Free[Literal["point", "comma"] | None] = None
    """`point` or `comma`."""
    good_classes: Free[Annotated[tuple[Text, ...], OneOrMore] | None] = None
    """Which labels mean a good image, for anomalies."""
    mask_values: Free[dict[str, Text] | None] = None
    """Maps mask values to classes, as in `{0: soil, 1-9: seed, 0xfa3253: weed, other: ignore}`."""
    mask_frame: Free[Literal["stored", "upright"] | None] = None
    """Whether masks follow a photo's `stored` pixels or its `upright` EXIF orientation."""
    missing_masks: Free[Literal["background", "skip"] | None] = None
    """An image with no mask is `background`, or `skip` it."""
    box_frame: Free[Literal["stored", "upright"] | None] = None
    """As `mask_frame`, for boxes: `stored` or `upright`."""
    missing_boxes: Free[Literal["background", "skip"] | None] = None
    """An image with no annotation is `background`, or `skip` it."""
    several_masks: Free[Literal["union", "classes"] | None] = None
    """An image's several masks are one class (`union`), or one each (`classes`)."""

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
