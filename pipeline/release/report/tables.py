"""The tables about the model: its metrics, slices and classes."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline import tasks
from pipeline.artifacts import metric_text
from pipeline.artifacts.evaluations import Evaluation, Scored, Slice
from pipeline.release.report.overview import DIRECTIONS
from pipeline.release.report.subjects import Subject


class Cell(NamedTuple):
    text: str
    note: str = ""  # Smaller, below the text.


class Table(NamedTuple):
    """The first `words` columns hold words, and the others numbers."""

    headings: list[str]
    rows: Sequence[Sequence[Cell]]
    words: int = 1
    marked: int | None = None  # A row that stands out.


def score(scored: Scored | None, metric: str, examples: int | None = None) -> Cell:
    """The value, with its interval below."""
    if scored is None or metric not in scored.metrics:
        return Cell("")
    value, interval = scored.metrics[metric], scored.intervals.get(metric)
    shown = metric_text.show(value, interval, scored.examples if examples is None else examples)
    has_width = interval and interval[0] < interval[1] and value is not None
    return Cell(shown, metric_text.show_interval(interval) if interval and has_width else "")


def metrics(subject: Subject, evaluation: Evaluation) -> Table:
    def beside(values: Mapping[str, float | None], metric: str) -> Cell:
        return Cell(
            evaluation.model_copy(update={"baseline": values}).show_baseline(metric) if metric in values else ""
        )

    by_class = {f"{family}/{name}" for family in _families(subject, evaluation) for name in _classes(subject)}
    names = [*evaluation.headline, *(name for name in evaluation.metrics if "/" in name and name not in by_class)]
    columns = {f"This model, {evaluation.method}": [score(evaluation, name) for name in names]}
    if subject.closing_test:
        columns["On test"] = [score(subject.closing_test, name) for name in names]
    for baseline, values in evaluation.baselines.items():
        columns[f"Baseline: {baseline}"] = [beside(values, name) for name in names]
    comparison = (subject.outcome and subject.outcome.comparison) or {}
    if "served" in comparison:
        rest = (
            f", on {comparison['examples']:,} new to both" if comparison.get("is_fair") and comparison["seen"] else ""
        )
        for side, heading in (("candidate", "Its export"), ("served", f"Version {comparison['version']}'s export")):
            scored = Scored(examples=evaluation.examples, metrics=comparison[side], intervals=evaluation.intervals)
            columns[heading + rest] = [Cell(score(scored, name).text) for name in names]
    described = [_described(name, subject.sign(name)) for name in names]
    return Table(["Metric", *columns], list(zip(described, *columns.values(), strict=True)))


def slices(subject: Subject, evaluation: Evaluation) -> dict[str, Table]:
    """A table for each way of slicing, with the worst slices first."""
    metric = evaluation.slice_metric or subject.metric
    sign, groups = subject.sign(metric) or -1, collections.defaultdict[str, list[Slice]](list)
    named_first = sorted(evaluation.slices, key=lambda part: part.name != evaluation.worst_slice)  # Among equals.
    for part in sorted(named_first, key=lambda part: _worst_first(part.metrics.get(metric), sign)):
        groups[part.by].append(part)
    return {
        by: Table(
            [by, "Examples", metric],
            [[Cell(part.value), Cell(f"{part.examples:,}"), score(part, metric)] for part in parts],
            marked=next((row for row, part in enumerate(parts) if part.name == evaluation.worst_slice), None),
        )
        for by, parts in groups.items()
    }


def classes(subject: Subject, evaluation: Evaluation | None) -> Table:
    """Each class's counts and scores, the weakest first."""
    statistics = subject.dataset.manifest["statistics"] if subject.dataset else {}
    names, counts = _classes(subject), statistics.get("class_counts", {})
    splits = [split for split in (subject.dataset.splits if subject.dataset else ()) if split in counts]
    sizes_text = {name: Cell(" / ".join(f"{counts[split].get(name, 0):,}" for split in splits)) for name in names}
    columns = {" / ".join(splits): sizes_text}
    if shares := statistics.get("pixel_shares", {}).get("train"):
        columns["Training pixels"] = {name: Cell(f"{share:.1%}") for name, share in shares.items()}
    weakness: dict[str, float | None] = {}
    if evaluation:
        for measure in ("precision", "recall") if evaluation.classes else ():
            columns[measure] = {own.name: score(own, measure) for own in evaluation.classes}
            weakness = {own.name: own.metrics.get(measure) for own in evaluation.classes}
        for family in _families(subject, evaluation):
            if not (family == "accuracy" and evaluation.classes):  # Within a class, that is its recall.
                sizes = counts.get(evaluation.split, {})
                columns[family] = {name: score(evaluation, f"{family}/{name}", sizes.get(name)) for name in names}
                if not weakness and subject.sign(family) > 0:
                    weakness = {name: evaluation.metrics.get(f"{family}/{name}") for name in names}
    ordered = sorted(names, key=lambda name: _worst_first(weakness.get(name), 1))
    rows = [[Cell(name), *(column.get(name, Cell("")) for column in columns.values())] for name in ordered]
    return Table(["Class", *columns], rows)


def confused(evaluation: Evaluation) -> Table:
    rows = [[Cell(pair.truth), Cell(pair.prediction), Cell(f"{pair.examples:,}")] for pair in evaluation.confused]
    return Table(["Ground truth", "Predicted class", "Examples"], rows, words=2)


def objects(evaluation: Evaluation) -> Table:
    """The classes with the most errors first."""
    names, (_, *errors) = next(iter(evaluation.objects.values())), evaluation.objects.values()
    totals = (Cell(f"{sum(own.values()):,}") for own in evaluation.objects.values())
    rows = [[Cell("All classes"), *totals]] * (len(names) > 1)
    for name in sorted(names, key=lambda name: -sum(own[name] for own in errors)):
        rows.append([Cell(name), *(Cell(f"{own[name]:,}") for own in evaluation.objects.values())])
    return Table(["Class", *map(str.capitalize, evaluation.objects)], rows)


def formats(subject: Subject) -> Table:
    rows = [
        [
            Cell(row["name"]),
            Cell(f"{row['bytes'] / 1000:,.0f}"),
            *(
                Cell(metric_text.show_fully(row[key]) if key in row else "")
                for key in ("milliseconds", "difference", "metric")
            ),
        ]
        for row in subject.export.get("formats", ())
    ]
    return Table(["Format", "Size (kB)", "Latency (ms)", "Largest difference", subject.metric], rows)


def _described(metric: str, sign: int) -> Cell:
    meaning = tasks.meaning(metric)
    direction = f"{DIRECTIONS[sign].capitalize()}." if sign else "The model does not say which way is better."
    return Cell(metric, f"{direction} {meaning.text if meaning else 'The model file defines it.'}")


def _classes(subject: Subject) -> tuple[str, ...]:
    return subject.dataset.schema.classes if subject.dataset else ()


def _families(subject: Subject, evaluation: Evaluation) -> list[str]:
    """Such as `iou`, for the metrics iou/<class>."""
    names, parts = set(_classes(subject)), (metric.partition("/") for metric in evaluation.metrics)
    return list(dict.fromkeys(family for family, _, name in parts if name in names))


def _worst_first(value: float | None, sign: int) -> float:
    return math.inf if value is None else sign * value
