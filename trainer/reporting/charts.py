"""Charts as PNG bytes. Matplotlib is imported on first use, and needs no display."""

import io
from typing import Any

from pipeline.artifacts.history import History
from trainer.kernels.runtime import import_matplotlib


def new_figure(title: str, width: float, height: float) -> Any:
    import_matplotlib()
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=100, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def to_png(figure: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def loss_curves(history: History) -> bytes:
    names = list(history.losses[-1]["values"]) if history.losses else []
    figure = new_figure("Training losses, averaged between log lines", max(5.5, 3.4 * len(names)), 3.4)
    for column, name in enumerate(names, 1):
        rows = [row for row in history.losses if name in row["values"]]
        values = [row["values"][name] for row in rows]
        axes = figure.add_subplot(1, len(names), column)
        axes.plot([row["step"] for row in rows], values, marker="." if len(rows) < 30 else None)
        axes.set(xlabel="step", title=name, yscale="log" if 0 < 30 * min(values) < max(values) else "linear")
        axes.grid(alpha=0.3)
    return to_png(figure)
