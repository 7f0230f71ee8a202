"""The times table's `model` section."""

from pydantic import PositiveInt

from configs.sections.base import Fixed, ModelSettings


class TimesTable(ModelSettings):
    width: Fixed[PositiveInt] = 7

    implementation = "times_table:TimesTable"
