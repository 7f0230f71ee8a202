"""What a final evaluation adds to the metrics: intervals, baselines, slices, classes and each example's result."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pipeline import tasks
from pipeline.artifacts import evaluations
from pipeline.artifacts.evaluations import BY_CLASS, Evaluation, Row
from pipeline.artifacts.history import History
from pipeline.console.command import printable
from pipeline.dataset import Dataset
from trainer.evaluating import baselines, descriptions, galleries, slices
from trainer.evaluating.scores import Scores, stored_intervals
from trainer.learning.built_model import BuiltModel

LISTED_PAIRS = 3


def write(
    built: BuiltModel,
    fed: Dataset,
    dataset: Dataset,
    model_dir: str,
    brief: Evaluation,
    scores: Scores,
    is_judged: bool,
) -> Evaluation:
    """`fed` is what `built` takes: `dataset`, or its frozen features."""
    split, ranking, task = brief.split, built.ranking_metric, built.task
    known = {name: meaning for name in brief.headline if (meaning := tasks.meaning(name))}
    is_higher = {name: meaning.higher_is_better for name, meaning in known.items()}
    is_higher[ranking] = built.model.higher_is_better

    everything = np.arange(scores.count)
    described = descriptions.read(dataset, split)
    scores = dataclasses.replace(scores, groups=described.groups)
    found = scores.intervals_of(everything) | scores.widened_intervals()
    sliced = slices.score(scores, described.slices, found) + list(slices.within_examples(scores))
    for part in (part for part in sliced if part.by == BY_CLASS):  # For families such as accuracy/<class>.
        found = {f"{name}/{part.value}": interval for name, interval in part.intervals.items()} | found

    columns, sliceable = scores.example_values(), scores.of(everything)
    # Without a known direction, neither a slice nor an example can be called the worst.
    slice_metric = next((name for name in (ranking, *sliceable) if name in sliceable and name in is_higher), None)
    example_metric = next((name for name in (ranking, *columns) if name in columns and name in is_higher), None)
    signs = {name: 1 if is_better else -1 for name, is_better in is_higher.items()}
    worst = (
        slices.worst(sliced, slice_metric, signs[slice_metric], brief.metrics[slice_metric]) if slice_metric else None
    )

    scored = baselines.score(built, fed, split, summarizes=ranking in scores.summarized)
    names = baselines.best(scored, is_higher, ranking)
    p_value, baseline = scores.p_value(task), {metric: scored[name][metric] for metric, name in names.items()}
    missed, groups = task.missed_classes(scores.kept), everything if scores.groups is None else scores.groups
    evaluation = brief.model_copy(
        update={
            "ranking_metric": ranking,
            "higher_is_better": is_higher,
            "intervals": stored_intervals(found, brief.metrics),
            "deciding_metric": task.deciding_metric(ranking, brief.metrics, baseline),
            "baseline": baseline,
            "baseline_names": names,
            "baselines": scored,
            "p_value": None if p_value is None else min(1, p_value * _tries(built, model_dir, split)),
            "missed_classes": missed,
            "missed_groups": {
                name: len(np.unique(groups[described.slices[BY_CLASS, name]])) for name in missed if brief.folds
            },
            "groups": None if scores.groups is None else len(np.unique(scores.groups)),
            "corrected": dataset.corrections(split),
            "slice_metric": slice_metric,
            "slices": sliced,
            "worst_slice": worst and worst.name,
            **task.findings(scores.kept, scores.groups, built.config),
        }
    )
    evaluation.doubts.extend(task.doubts(evaluation, built.config))

    def rows() -> Iterator[Row]:
        for row, name in enumerate(described.ids):
            values = {metric: column[row] for metric, column in columns.items()}
            outputs = {"file": described.files[row], **task.output_cells(scores.kept, row)}
            yield {"id": name, **task.cells(scores.kept, row), **values, **outputs}

    gallery = galleries.worst_examples(
        built, fed, dataset, split, scores, example_metric, signs.get(example_metric or "", 1)
    )
    evaluations.write(model_dir, evaluation, rows(), gallery, is_judged=is_judged)
    return evaluation


def _tries(built: BuiltModel, model_dir: str, split: str) -> int:
    """For Bonferroni's correction: the checkpoints that the split chose among. Calibrating on it counts as two."""
    rows = History.until(model_dir).evaluations if built.config.export.checkpoint != "last" and split == "val" else ()
    return max(2, sum(row["split"] == split for row in rows))


def describe(evaluation: Evaluation) -> Iterator[str]:
    """For the console."""
    grouped = f" in {evaluation.groups:,} group{'s' * (evaluation.groups > 1)}" if evaluation.groups else ""
    yield f"{evaluation.method.capitalize()} ({evaluation.examples:,} examples{grouped}), with 95% intervals:"
    shown = {name: f"{printable(name)} {evaluation.show(name)}" for name in evaluation.headline}
    for name, text in shown.items():
        if evaluation.baseline.get(name) is not None:
            baseline = f"baseline {evaluation.show_baseline(name)}, {evaluation.baseline_names[name]}"
            text = f"{text:{max(map(len, shown.values()))}}   {baseline}"
        yield f"  {text}"
    yield from (f"  {text}" for text in (evaluation.flattery, evaluation.caveat) if text)
    yield from (printable(f"  {doubt.text}.") for doubt in evaluation.doubts)
    yield from (printable(f"  {target.describe()}.") for target in evaluation.targets)
    if (worst := evaluation.find_slice(evaluation.worst_slice)) and (metric := evaluation.slice_metric):
        examples = f"{worst.examples:,} example{'s' * (worst.examples > 1)}"
        doubt = " That may be chance." if evaluation.may_be_chance(worst, metric) else ""
        yield printable(f"  Worst slice: {worst.name}, with {metric} {worst.show(metric)} on {examples}.{doubt}")
    if evaluation.objects:
        yield f"  Objects: {', '.join(f'{sum(own.values()):,} {kind}' for kind, own in evaluation.objects.items())}."
    if pairs := evaluation.confused[:LISTED_PAIRS]:
        listed = ", ".join(f"{pair.truth} as {pair.prediction} ({pair.examples:,})" for pair in pairs)
        yield printable(f"  Most confused: {listed}.")
