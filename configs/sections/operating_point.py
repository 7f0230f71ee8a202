"""The `operating_point` section."""

from typing import Annotated

from pydantic import Field

from configs.sections.base import Section, Selecting

Rate = Annotated[float, Field(gt=0, lt=1)]


class OperatingPoint(Section):
    least_recall: Selecting[dict[str, Rate]] = {}
    """By class, the share that must be found. For photos, masks and boxes."""
    least_precision: Selecting[Rate | None] = None
    """The share of answers or boxes that must be right."""
    false_alarm_rate: Selecting[Rate | None] = None
    """For anomalies, the share of good images that may be flagged. Unset, it is 0.05."""

    @property
    def key(self) -> str:
        """For digests. It is empty where nothing is asked for."""
        parts = [sorted(self.least_recall.items()), self.least_precision, *filter(None, [self.false_alarm_rate])]
        return str(parts) if self != OperatingPoint() else ""
