"""The `gate` section."""

from pydantic import NonNegativeFloat

from configs.sections.base import Section, Selecting


class Gate(Section):
    at_least: Selecting[dict[str, float]] = {}  # By metric, or for a slice as in accuracy/site/north.
    at_most: Selecting[dict[str, float]] = {}
    compare: Selecting[bool] = True
    tolerance: Selecting[NonNegativeFloat | None] = None  # A share of the figure that may be lost in any case.
    beat_baseline: Selecting[bool] = True

    @property
    def margin(self) -> float:
        """The tolerance where there is no test of significance to go by."""
        return 0.02 if self.tolerance is None else self.tolerance
