"""What to do next, the most pressing first."""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pipeline import tasks
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.preparation.data_warnings import SMALL_VAL
from pipeline.release.registry import withdrawn
from pipeline.release.report import commands, overview, searching
from pipeline.release.report.subjects import Subject

MOST_FIXES = 3
POOR_CALIBRATION = 0.1
STEEP = 0.1


class Step(NamedTuple):
    text: str
    section: str | None = None  # Where the page has the evidence.
    command: str | None = None


def next_steps(subject: Subject) -> list[Step]:
    if (search := subject.search) and subject.is_only_searched:
        steps = [Step("If the search is no longer running, repeat its command.")] * (search.ended < search.wanted)
        if search.best:
            steps.append(
                Step("Have the best trial judged and served:", "search", searching.serve(subject.root, search))
            )
        return steps or [Step("Search other ranges, such as lower rates.", "search")]
    fixes = [*_after_the_ending(subject), *(_improvements(subject, subject.evaluation) if subject.evaluation else ())]
    steps = fixes[:MOST_FIXES]
    if subject.is_served:
        steps.append(Step("Try it in a browser:", command=commands.serve(subject.root)))
    elif subject.holders:
        steps.append(Step("To serve it again:", command=commands.roll_back(subject.root, subject.holders[-1])))
    return steps or [Step("Run it again, to have it scored and judged:", command=repeat(subject))]


def repeat(subject: Subject, changes: Mapping[str, Any] | None = None) -> str | None:
    warm_start = subject.saved and subject.saved.warm_start
    flags = subject.outcome.flags if subject.outcome else [f"--warm_start={warm_start}"] * bool(warm_start)
    directory = subject.outcome.directory if subject.outcome else ""
    return commands.run(subject.root, subject.config, flags, changes, directory) if subject.config else None


def way_back(subject: Subject) -> Step | None:
    """To the newest other model that has not been rolled back itself."""
    versions = subject.versions or []
    passed = {own.lineage.get("export_digest", "") for own in versions[-1:]} | withdrawn(versions)
    earlier = [own.number for own in versions[:-1] if own.lineage.get("export_digest") not in passed]
    if not earlier:
        return None
    return Step(f"To roll back to version {earlier[-1]}:", command=commands.roll_back(subject.root, earlier[-1]))


def _after_the_ending(subject: Subject) -> Iterator[Step]:
    status = subject.outcome and subject.outcome.status
    if subject.problems:
        yield Step("Restore or delete the files that cannot be read.", "problems")
    if status == "running":
        yield Step("If it is no longer running, this resumes where it stopped:", command=repeat(subject))
    elif status == "interrupted":
        yield Step("This resumes where it stopped:", command=repeat(subject))
    elif status == "failed":
        yield Step("Fix what the error names, then run it again:", "error", repeat(subject))
    elif status == "diverged" and subject.config:
        rates = {name: float(f"{own.learning_rate / 10:.3g}") for name, own in subject.config.optimizers.items()}
        changes = {f"optimizers.{name}.learning_rate": rate for name, rate in rates.items()}
        yield Step("Train with a tenth of the learning rate:", "error", repeat(subject, changes))
    elif status == "refused" and overview.against_baseline(subject) != "does not beat":
        yield Step("Read why the gate refused it.", "gate")


def _improvements(subject: Subject, evaluation: Evaluation) -> Iterator[Step]:
    result = overview.against_baseline(subject)
    if result == "does not beat":
        text = "Don't rely on this model. Check that the examples are what you meant. If they are, train for longer:"
        yield Step(text, "data", _train_longer(subject))
    manifest = subject.dataset.manifest if subject.dataset else {}
    if (leaks := len(manifest.get("leaks", ()))) and not manifest.get("leaks_are_left_out"):
        yield Step(f"Remove the held-out images that are also in train ({leaks:,}): they flatter it.", "data")
    doubted = {
        "labels that look wrong": subject.suspects.total if subject.suspects and result != "does not beat" else 0,
        "images that have two labels": len(manifest.get("conflicts", ())),
    }
    if text := " and ".join(f"the {name} ({count:,})" for name, count in doubted.items() if count):
        section = "suspects" if next(iter(doubted.values())) else "data"
        yield Step(f"Review {text}, a key each, and train again:", section, commands.review(subject.root))
    if subject.outcome and (drifted := [row.aspect for row in subject.outcome.drift if row.has_drifted]):
        yield Step(f"Check that the data was meant to change in {', '.join(drifted).replace('_', ' ')}.", "drift")
    if result == "does not beat":
        return  # Its slices and its doubts about labels mean nothing.
    if evaluation.split == "train" and subject.dataset and subject.dataset.schema.holds_images:
        yield Step("Hold examples out with data.val_fraction, to learn how it does on new ones.")
    elif result == "is within noise of" or _is_vague(evaluation, subject.deciding_metric):
        yield Step(f"Add examples: the {evaluation.examples:,} in {evaluation.split} leave the score in doubt.")
    yield from [*_from_the_curve(subject, evaluation), *_from_the_loss(subject, evaluation)][:1]
    for scored in subject.scored:
        worst, metric = scored.find_slice(scored.worst_slice), scored.slice_metric
        if worst and metric and not scored.may_be_chance(worst, metric):
            text = f"It does worst on {worst.name}, with {metric} {worst.show(metric)} {scored.method}."
            yield Step(f"{text} More such examples may help.", "slices")
            break
    if evaluation.calibration and evaluation.calibration.error > POOR_CALIBRATION:
        yield Step("Don't take its probabilities at their word.", "calibration")


def _is_vague(evaluation: Evaluation, metric: str) -> bool:
    """Few examples, and an interval that is over a fifth of the lead on the baseline."""
    low, high = evaluation.intervals.get(metric, (-math.inf, math.inf))
    lead = abs((evaluation.metrics.get(metric) or 0) - (evaluation.baseline.get(metric) or 0))
    return evaluation.examples < SMALL_VAL and high - low > lead / 5


def _from_the_curve(subject: Subject, evaluation: Evaluation) -> Iterator[Step]:
    """Only differences of more than half the interval count."""
    metric, history, run = subject.metric, subject.history, subject.folders.run
    if not (history and run and subject.config and evaluation.split == "val" and metric in evaluation.intervals):
        return
    noise = (evaluation.intervals[metric][1] - evaluation.intervals[metric][0]) / 2
    ranks = {
        row["step"]: row["rank"] for row in history.evaluations if row["split"] == "val" and row["rank"] is not None
    }
    if evaluation.step not in ranks:
        return
    own, best = ranks[evaluation.step], history.best_step(checkpoint_steps(run))
    earlier = [rank for step, rank in ranks.items() if step < evaluation.step]
    if best and ranks[best] < own - noise:
        yield Step(
            f"It was better at step {best:,}. Take that:", "training", repeat(subject, {"export.checkpoint": "best"})
        )
    elif earlier and evaluation.step == max(ranks) and own < min(earlier) - noise:
        yield Step("It was still improving at the end. Train for longer:", "training", _train_longer(subject))


def _from_the_loss(subject: Subject, evaluation: Evaluation) -> Iterator[Step]:
    """Sets the last quarter of training beside the one before. An adversarial model has no one `loss`."""
    rows = subject.history.losses if subject.history else []
    losses = [value for row in rows if (value := row["values"].get("loss")) is not None]
    meaning, count = tasks.meaning(subject.metric), round(len(losses) / 4)
    if len(losses) < 3 or (meaning and evaluation.metrics.get(subject.metric) == meaning.highest):
        return
    before, after = statistics.mean(losses[-2 * count : -count]), statistics.mean(losses[-count:])
    if before - after > max(STEEP * abs(before), STEEP / 5 * abs(losses[0])):
        text = f"The loss was still falling at the end, from {before:.3g} to {after:.3g}. Train for longer:"
        yield Step(text, "training", _train_longer(subject))


def _train_longer(subject: Subject) -> str | None:
    """To the schedule's end if the run stopped short of it on request, and otherwise twice as far."""
    config, saved, dataset = subject.config, subject.saved, subject.dataset
    if not (config and saved and dataset):
        return None
    length = config.schedule.length(dataset.count("train"), saved.batch_size)
    changes: dict[str, Any] = {"train.steps": None}
    if config.train.max_minutes:
        changes["train.max_minutes"] = 2 * config.train.max_minutes
    if (asked := config.train.steps or length) >= length:
        changes["schedule.total_steps"] = 2 * asked
    return repeat(subject, changes)
