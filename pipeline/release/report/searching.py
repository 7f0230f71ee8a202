"""The report's part on a search: what it found, its trials as a chart and a table, and how to serve the best."""

import itertools
from typing import NamedTuple

from pipeline.artifacts import searches
from pipeline.artifacts.searches import Search
from pipeline.formats import charts
from pipeline.release.report import commands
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
    last, best = search.trials[-1].number, search.best
    guide = [(across, finished[0][1]) for across in (0, last)] if finished and finished[0][0] == 0 else []
    dots = [(own.number, value, 3 if own.result.status == "finished" else 1.5) for own, value in scored]
    ring = next(((trial.number, value) for trial, value in scored if trial == best), None)
    line = [*record, *((last, value) for _, value in record[-1:])]
    return charts.Chart(f"{search.metric} on val", "trial", line, dots, guide, ring, is_stepped=True)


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
