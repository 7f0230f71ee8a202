"""Decides whether a model may be served, from its evaluation and from what trainer.running.inspection found."""

import math
from collections.abc import Iterator
from typing import Any

from configs.errors import InputError, suggest
from configs.schema import Gate
from pipeline.artifacts import metric_text
from pipeline.artifacts.evaluations import Evaluation, Scored, Slice
from pipeline.artifacts.outcomes import Check
from pipeline.console.command import printable, show_metric
from pipeline.release import comparisons

# A classifier that knows nothing lands above its baseline by luck about as often as below.
LUCKY_METRICS = ("accuracy", "mean_average_precision")
EVERY_VALUE = "*"


def judge(settings: Gate, evaluation: Evaluation, inspection: dict[str, Any]) -> list[Check]:
    mismatches = [f"The export differs from its checkpoint: {text}" for text in inspection["mismatches"]]
    matched = f"The export matches its checkpoint through {', '.join(inspection['signatures'])}"
    checks = [Check(not mismatches, text, "export") for text in mismatches or [matched]]
    checks += _thresholds(settings, evaluation)
    name = inspection["ranking_metric"]
    if evaluation.metrics[name] is None:
        checks.append(Check(False, f"{name} is not a finite number", "threshold"))
    else:
        sign = 1 if inspection["higher_is_better"] else -1
        checks += _baseline(settings, evaluation, evaluation.beside_baseline(name), sign)
    return checks + list(comparisons.judge(settings, inspection))


def _thresholds(settings: Gate, evaluation: Evaluation) -> Iterator[Check]:
    for key, limits, sign in (("at_least", settings.at_least, 1), ("at_most", settings.at_most, -1)):
        for wanted, limit in limits.items():
            for name, part in _parts(evaluation, key, wanted):
                value = part.metrics[name]
                passed = value is not None and sign * value >= sign * limit
                where = f" on the {part.examples:,} examples of {part.name}" if isinstance(part, Slice) else ""
                text = (
                    f"{name} is {_show_beside(part, name, limit)}{where}, and must be {key.replace('_', ' ')} {limit:g}"
                )
                yield Check(passed, printable(text), "slice" if where else "threshold")


def _parts(evaluation: Evaluation, key: str, wanted: str) -> list[tuple[str, Scored]]:
    """What a threshold is set on: a metric of the whole split, or as in accuracy/site/north, of one slice or all."""
    if wanted in evaluation.metrics:
        return [(wanted, evaluation)]
    name, _, place = wanted.partition("/")
    slices = [part for part in evaluation.slices if name in part.metrics]
    # The report spells a slice site=north, which a YAML file can hold and --set cannot.
    spellings = ((part, [f"{part.by}{mark}{v}" for mark in "/=" for v in (part.value, EVERY_VALUE)]) for part in slices)
    if found := [part for part, own in spellings if place in own]:
        return [(name, part) for part in found]
    if place and slices:
        choices = suggest(wanted, (f"{name}/{part.by}/{part.value}" for part in slices))
        raise InputError(f"gate.{key} names {wanted}, but {evaluation.split} has no such slice. {choices}")
    raise InputError(
        f"gate.{key} names {wanted}, which this model does not measure. {suggest(wanted, evaluation.metrics)}"
    )


def _baseline(settings: Gate, evaluation: Evaluation, name: str, sign: int) -> Iterator[Check]:
    if evaluation.baseline.get(name) is None:  # A metric of the user's own may be one that no baseline can have.
        others = (other for other in evaluation.headline if other in evaluation.higher_is_better)
        name = next((n for n in others if None not in (evaluation.baseline.get(n), evaluation.metrics[n])), "")
        sign = 1 if evaluation.higher_is_better.get(name) else -1
    value, baseline = evaluation.metrics.get(name), evaluation.baseline.get(name)
    if value is None or baseline is None:
        if settings.beat_baseline:
            text = "This model's outputs have no baseline, so nothing shows that it has learned anything"
            yield Check(True, text, "baseline", is_warning=True)
        return
    interval = evaluation.intervals.get(name)
    own, other = (metric_text.show(figure, interval, evaluation.examples) for figure in (value, baseline))
    is_equal = math.isclose(value, baseline, rel_tol=1e-6)
    if own == other and not is_equal:
        own, other = show_metric(value), show_metric(baseline)
    own += f" ({metric_text.show_interval(interval)})" if interval else ""
    figures = f"{name} is {own}, against {other} for {evaluation.baseline_names.get(name, 'the baseline')}"
    is_above = sign * value > sign * baseline and not is_equal
    # Where one class is most of the data, a useful model gains little accuracy, but much on the rare classes.
    is_clear = _is_clear(evaluation, name, sign) or (
        name == "accuracy" and _is_clear(evaluation, "balanced_accuracy", 1)
    )
    if is_above and is_clear:
        yield Check(True, f"The model beats its baseline: {figures}", "baseline")
    elif is_above and (name not in LUCKY_METRICS or value == 1):  # A perfect score can show no more than it does.
        text = f"The model is ahead of its baseline, but {evaluation.examples:,} examples are too few to be sure"
        yield Check(True, f"{text}: {figures}", "baseline", is_warning=True)
    else:
        text = f"The model does not beat its baseline{' by more than luck would' if is_above else ''}: {figures}"
        if settings.beat_baseline:
            cure = "Check the labels, train for longer or add examples. For a trial, --set=gate.beat_baseline=false"
            yield Check(False, f"{text}. {cure}", "baseline")
        else:
            cure = "IT MAY HAVE LEARNED NOTHING. To refuse such a model, --set=gate.beat_baseline=true"
            yield Check(True, f"{text}. {cure}", "baseline", is_warning=True)


def _is_clear(evaluation: Evaluation, name: str, sign: int) -> bool:
    """Whether the whole interval is on the good side of the baseline."""
    interval, baseline = evaluation.intervals.get(name), evaluation.baseline.get(name)
    if name == "mean_average_precision" and (positives := [c.examples for c in evaluation.classes if c.examples]):
        baseline = sum(chance_precision(count, evaluation.examples) for count in positives) / len(positives)
    return interval is not None and baseline is not None and all(sign * end > sign * baseline for end in interval)


def chance_precision(positives: int, examples: int) -> float:
    """The average precision of a random order. It is above that of equal scores, by much where positives are few."""
    harmonic = sum(1 / rank for rank in range(1, examples + 1)) if examples < 100 else math.log(examples) + 0.58
    return (positives - 1 + (examples - positives) * harmonic / examples) / (examples - 1) if examples > 1 else 1


def _show_beside(part: Scored, name: str, limit: float) -> str:
    """With more digits only where rounding would put it on the other side of the limit."""
    value, shown = part.metrics[name], part.show(name)
    if value is None:
        return shown
    rounded = metric_text.show(value, part.intervals.get(name), part.examples)
    is_faithful = (float(rounded) > limit, float(rounded) < limit) == (value > limit, value < limit)
    return shown if is_faithful else show_metric(value) + shown.removeprefix(rounded)
