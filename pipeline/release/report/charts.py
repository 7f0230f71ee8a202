"""Line charts, as coordinates for the page's own SVG, which stays sharp and legible at any width."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipeline.artifacts.evaluations import Calibration
from pipeline.release.report.subjects import Subject

LEFT, RIGHT, TOP, BOTTOM = 52, 324, 10, 160  # Of the plot, in a picture of 340 by 196.
MOST_POINTS, MOST_DOTS, MOST_LOSSES = 300, 30, 12
LOGARITHMIC_RATIO = 100

Point = tuple[float, float]


class Axis(NamedTuple):
    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


class Chart(NamedTuple):
    title: str
    x_label: str
    x: Axis
    y: Axis
    line: list[Point]
    dots: list[tuple[float, float, float]]  # With their radii.
    guide: list[Point]  # A dashed line to compare with.
    marked: Point | None


def validation(subject: Subject) -> Chart | None:
    """The ranking metric at each evaluation, beside its baseline."""
    rows, evaluation = subject.history.evaluations if subject.history else [], subject.evaluation
    if not rows:
        return None
    split = "val" if any(row["split"] == "val" for row in rows) else rows[0]["split"]
    metric = subject.metric or next(iter(rows[0]["metrics"]), "")
    values = {row["step"]: row["metrics"].get(metric) for row in rows if row["split"] == split}
    if evaluation and evaluation.split == split:
        values[evaluation.step] = evaluation.metrics.get(metric)
    points = sorted((step, value) for step, value in values.items() if value is not None)
    baseline = evaluation.baseline.get(metric) if evaluation and evaluation.split == split else None
    guide = [(0, baseline), (max(values), baseline)] if baseline is not None else []
    chosen = next((point for point in points if evaluation and point[0] == evaluation.step), None)
    return _chart(f"{metric} on {split}", "step", points, guide, chosen)


def losses(subject: Subject) -> list[Chart]:
    rows, charts = subject.history.losses if subject.history else [], []
    for name in list(rows[-1]["values"] if rows else ())[:MOST_LOSSES]:
        points = [(row["step"], row["values"].get(name)) for row in rows]
        charts.append(_chart(f"{name} in training", "step", [p for p in points if p[1] is not None]))
    return [chart for chart in charts if chart]


def reliability(calibration: Calibration) -> Chart | None:
    points = [(part.confidence, part.accuracy) for part in calibration.bins]
    chart = _chart("How often it is right", "the probability that it gave", points, [(0, 0), (1, 1)], is_linear=True)
    if chart is None:
        return None
    # A line would give a bin of one example the weight of a bin of a thousand.
    most = max(part.examples for part in calibration.bins)
    radii = [round(1.5 + 7 * math.sqrt(part.examples / most), 1) for part in calibration.bins]
    dots = [(chart.x.place(x), chart.y.place(y), radius) for (x, y), radius in zip(points, radii, strict=True)]
    return chart._replace(line=[], dots=dots)


def axis(values: Sequence[float], start: float, end: float, *, is_linear: bool = True) -> Axis:
    """From one round number to another, around all of `values`."""
    low, high = min(values), max(values)
    if not is_linear and 0 < LOGARITHMIC_RATIO * low < high:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        ticks = [10.0**power for power in range(first, last + 1, math.ceil((last - first) / 5))]

        def place(value: float) -> float:
            return round(start + (end - start) * (math.log10(value) - first) / (last - first), 1)
    else:
        span = max(high - low, 1e-3 * abs(high), 1e-30) if high > low else abs(high) or 1
        unit = 10.0 ** math.floor(math.log10(span / 5))
        step = next(factor * unit for factor in (1, 2, 5, 10, 20) if factor * unit * 5 >= span)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        ticks = [number * step for number in range(first, last + 1)]

        def place(value: float) -> float:
            return round(start + (end - start) * (value / step - first) / (last - first), 1)

    return Axis(place, [(place(tick), f"{tick / 1000:g}k" if 1e4 <= tick < 1e7 else f"{tick:g}") for tick in ticks])


def _chart(
    title: str,
    x_label: str,
    points: Sequence[Point],
    guide: Sequence[Point] = (),
    marked: Point | None = None,
    *,
    is_linear: bool = False,
) -> Chart | None:
    points = [point for point in points if math.isfinite(point[1])]
    if not points:
        return None
    xs, ys = zip(*points, *guide, strict=True)
    x, y = axis([0, *xs], LEFT, RIGHT), axis(ys, BOTTOM, TOP, is_linear=is_linear)

    def placed(some: Sequence[Point]) -> list[Point]:
        return [(x.place(across), y.place(up)) for across, up in some]

    line = placed(points[:: -math.ceil(len(points) / MOST_POINTS)])  # From the end, which must be kept.
    dots = [(across, up, 2.5) for across, up in line] if len(line) <= MOST_DOTS else []
    return Chart(title, x_label, x, y, line, dots, placed(guide), marked and placed([marked])[0])
