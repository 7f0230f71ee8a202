"""A benchmark's samples as a Markdown table and as a chart. The first column is the one that is compared."""

import statistics

from pipeline.formats import charts

# Every round's value, by row and then by column.
Samples = dict[str, dict[str, list[float]]]


def speed_ups(samples: Samples, baseline: str | None) -> dict[str, float]:
    """Against the best of the baseline's rows; above 1 is faster."""
    column = _first_column(samples)
    speeds = {
        row: statistics.median(values[column]) ** (1 if "/s" in column else -1) for row, values in samples.items()
    }
    best = max((speed for row, speed in speeds.items() if baseline and row.startswith(baseline)), default=None)
    return {row: speed / best for row, speed in speeds.items()} if best else {}


def table(samples: Samples, baseline: str | None) -> str:
    first, *others = dict.fromkeys(column for values in samples.values() for column in values)
    ratios = speed_ups(samples, baseline)
    lines = [["", first, "range", *(["speed"] if ratios else []), *others]]
    lines.append(["---", *["---:"] * (len(lines[0]) - 1)])
    for row, values in samples.items():
        spread = (
            f"{_show(min(values[first]))} to {_show(max(values[first]))}" if len(values[first]) > 1 else "one round"
        )
        medians = [_show(statistics.median(values[own])) if own in values else "" for own in (first, *others)]
        lines.append([row, medians[0], spread, *([f"{ratios[row]:.2f}x"] if ratios else []), *medians[1:]])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(samples: Samples, title: str) -> bytes:
    column = _first_column(samples)
    figure = charts.new_figure(title, 8, 1.4 + 0.4 * len(samples))
    axes = figure.add_subplot(xlabel=f"{column}: median and range; {'higher' if '/s' in column else 'lower'} is better")
    for row, values in samples.items():
        middle = statistics.median(values[column])
        spread = [[middle - min(values[column])], [max(values[column]) - middle]]
        bars = axes.barh(row, middle, xerr=spread, color="tab:orange" if row.startswith("Shardline") else "tab:blue")
        axes.bar_label(bars, [_show(middle)], padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    return charts.to_png(figure)


def _first_column(samples: Samples) -> str:
    return next(iter(next(iter(samples.values()))))


def _show(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
