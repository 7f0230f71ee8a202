"""The report's part on a search: what it found, its trials as a chart and a table, and how to serve the best."""

import itertools
from typing import NamedTuple

from pipeline.artifacts import searches
from pipeline.artifacts.searches import Search
from pipeline.release.report import charts, commands
from pipeline.release.report.tables import Cell, Table


class Part(NamedTuple):
    sentences: list[str]
    chart: charts.Chart | None
    table: Table
    command: str | None


def part(root: str, search: Search) -> Part:
    return Part(search.verdict(), _chart(search), _table(search), serve(root, search) if search.best else None)


def serve(root: str, search: Search) -> str:
    best = searches.path(root, searches.BEST)
    return commands.shardline(root, "run", f"--config={best}", f"--root={root}", *search.flags)


def _chart(search: Search) -> charts.Chart | None:
    """A small dot is a trial that stopped early, and the line is the best so far."""
    scored = [(trial, value) for trial in search.trials if (value := trial.result.value) is not None]
    if not scored:
        return None
    finished = [(trial.number, value) for trial, value in scored if trial.result.status == "finished"]
    better = max if scored[0][0].result.higher_is_better else min
    leaders = itertools.accumulate((value for _, value in finished), better)
    record = [(number, value) for (number, _), value in zip(finished, leaders, strict=True)]
    last = max(search.trials[-1].number, 5)  # Fewer would get ticks between the whole numbers.
    guide = [(across, finished[0][1]) for across in (0, last)] if finished and finished[0][0] == 0 else []
    x = charts.axis([0, last], charts.LEFT, charts.RIGHT)
    y = charts.axis([value for _, value in scored], charts.BOTTOM, charts.TOP, is_linear=False)
    steps = [corner for old, new in itertools.pairwise([*record, (last, 0)]) for corner in (old, (new[0], old[1]))]
    dots = [(x.place(own.number), y.place(v), 3.5 if own.result.status == "finished" else 1.8) for own, v in scored]
    line, dashes = ([(x.place(across), y.place(up)) for across, up in points] for points in (steps, guide))
    ring = next((dot[:2] for dot, (trial, _) in zip(dots, scored, strict=True) if trial == search.best), None)
    return charts.Chart(f"{search.metric} on val", "trial", x, y, line, dots, dashes, ring)


def _table(search: Search) -> Table:
    rows = [
        [
            Cell(trial.name),
            Cell(
                trial.result.status, trial.result.reason or f"at step {trial.result.step:,}" * bool(trial.result.step)
            ),
            Cell(search.show(trial)),
            *(Cell(trial.settings[key]) for key in search.space),
        ]
        for trial in search.trials
    ]
    marked = search.trials.index(search.best) if search.best else None
    return Table(["Trial", "Status", search.metric or "Score", *search.space], rows, 2, marked)
