"""The `gate` section."""

from pydantic import NonNegativeFloat

from configs.sections.base import Section, Selecting


class Gate(Section):
    at_least: Selecting[dict[str, float]] = {}
    """Lower limits by metric, or by slice as in `accuracy/site/north`."""
    at_most: Selecting[dict[str, float]] = {}
    """Upper limits."""
    compare: Selecting[bool] = True
    """Refuse a model that is worse than the served one."""
    tolerance: Selecting[NonNegativeFloat | None] = None
    """The share of the served model's score that may be lost, even if that is significant."""
    beat_baseline: Selecting[bool] = True
    """With `false`, a model that fails its baseline or its task's checks is served with a warning."""

    @property
    def margin(self) -> float:
        """The tolerance where there is no test of significance to go by."""
        return 0.02 if self.tolerance is None else self.tolerance
