"""The `gate` section."""

from pydantic import NonNegativeFloat

from configs.sections.base import Section, Selecting


class Gate(Section):
    at_least: Selecting[dict[str, float]] = {}  # By metric, or for a slice as in accuracy/site/north.
    at_most: Selecting[dict[str, float]] = {}
    compare: Selecting[bool] = True
    tolerance: Selecting[NonNegativeFloat] = 0.02
    beat_baseline: Selecting[bool] = False
