"""Charts, as PNG files or as SVG for a page. Matplotlib is imported on first use, and needs no display."""

import contextlib
import io
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

MOST_POINTS, MOST_DOTS, MOST_LOSSES = 300, 30, 12
LOGARITHMIC_RATIO = 100
COLOURS = {"accent": "#2457c5", "faint": "#566170", "line": "#dde2e8"}  # A page replaces each by its CSS variable.

Point = tuple[float, float]


class Chart(NamedTuple):
    title: str
    x_label: str
    line: Sequence[Point] = ()
    dots: Sequence[tuple[float, float, float]] = ()  # With their radii, in points.
    guide: Sequence[Point] = ()  # A dashed line to compare with.
    marked: Point | None = None
    is_stepped: bool = False
    counts: bool = True  # Whether a line runs over whole numbers, such as steps.

    def draw(self, axes: Any) -> None:
        line = [point for point in self.line if math.isfinite(point[1])]
        line = line[:: -max(1, math.ceil(len(line) / MOST_POINTS))][::-1]  # From the end, which must be kept.
        style = {"drawstyle": "steps-post"} if self.is_stepped else {"marker": "." * (len(line) <= MOST_DOTS)}
        axes.plot(*zip(*self.guide, strict=True), color=COLOURS["faint"], linestyle="--", linewidth=1)
        axes.plot(*zip(*line, strict=True), color=COLOURS["accent"], **style)
        if self.dots:
            across, up, radii = zip(*self.dots, strict=True)
            axes.scatter(across, up, [4 * radius**2 for radius in radii], COLOURS["accent"], linewidths=0)
        if self.marked:
            axes.plot(*self.marked, "o", color=COLOURS["accent"], fillstyle="none", markersize=11)
        heights = [point[1] for point in (*line, *self.guide, *self.dots)] or [0]
        axes.set_yscale("log" if 0 < LOGARITHMIC_RATIO * min(heights) < max(heights) else "linear")
        axes.set_xlabel(self.x_label, color=COLOURS["faint"], parse_math=False)
        axes.locator_params("x", nbins=5, integer=(self.counts and not self.dots) or self.is_stepped)
        axes.tick_params(which="both", length=0, labelcolor=COLOURS["faint"], labelsize=9)
        axes.grid(axis="y", color=COLOURS["line"])
        axes.set(frame_on=False, axisbelow=True)

    def to_svg(self) -> str:
        figure = new_figure("", 4, 2.3, layout=None)
        self.draw(figure.add_axes((0.15, 0.19, 0.82, 0.77)))
        with sys.modules["matplotlib"].rc_context({"svg.fonttype": "none", "svg.hashsalt": self.title}):
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(file := io.StringIO(), format="svg", transparent=True, metadata=metadata)
        svg = "".join(file.getvalue().partition("<svg")[1:])
        for name, colour in COLOURS.items():
            svg = svg.replace(colour, f"var(--{name})")
        return svg


def of_losses(rows: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """From a history's rows."""
    return [
        Chart(
            f"{name} in training", "step", [(row["step"], row["values"][name]) for row in rows if name in row["values"]]
        )
        for name in list(rows[-1]["values"] if rows else ())[:MOST_LOSSES]
    ]


def side_by_side(title: str, charts: Sequence[Chart]) -> bytes:
    figure = new_figure(title, max(5.5, 3.4 * len(charts)), 3.4)
    for column, chart in enumerate(charts, 1):
        chart.draw(figure.add_subplot(1, len(charts), column, title=chart.title))
    return to_png(figure)


def new_figure(title: str, width: float, height: float, layout: Any = "constrained") -> Any:
    import_matplotlib()
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=100, layout=layout)
    figure.suptitle(title, parse_math=False)
    return figure


def to_png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def import_matplotlib() -> None:
    """Its import fails if MPLBACKEND names a backend that is not installed, as Colab's does outside its kernel."""
    if "matplotlib" in sys.modules or "MPLBACKEND" not in os.environ:
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with contextlib.suppress(ValueError):  # We draw with no backend, but the caller's own plots need theirs.
        matplotlib.rcParams["backend"] = backend
