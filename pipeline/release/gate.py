"""Decides whether a model may be served, from its evaluation and from what trainer.running.inspection found."""

import math
from collections.abc import Container, Iterator
from typing import Any

from configs.errors import InputError, suggest
from configs.schema import Gate
from pipeline.artifacts import metric_text
from pipeline.artifacts.evaluations import Evaluation, Scored, Slice
from pipeline.artifacts.outcomes import Check
from pipeline.console.command import printable
from pipeline.preparation.data_warnings import SMALL_VAL
from pipeline.release import comparisons
from pipeline.sources.folders import some

SIGNIFICANCE = 0.05
LEAST_IN_A_CLASS = 10
TRIAL = "To serve a trial anyway, --set=gate.beat_baseline=false"
EVERY_VALUE = "*"


def judge(settings: Gate, evaluation: Evaluation, inspection: dict[str, Any]) -> list[Check]:
    mismatches = [f"The export differs from its checkpoint: {text}" for text in inspection["mismatches"]]
    matched = f"The export matches its checkpoint through {', '.join(inspection['signatures'])}"
    checks = [Check(not mismatches, text, "export") for text in mismatches or [matched]]
    checks += _thresholds(settings, evaluation)
    name = inspection["ranking_metric"]
    if evaluation.metrics[name] is None:
        checks.append(Check(False, f"{name} is not a finite number", "threshold"))
    elif inspection["lacks_val"]:
        text = "No example could be held out, so nothing shows that the model works on new ones. Add examples or groups"
        checks.append(_unearned(settings, text, "baseline"))
    else:
        sign = 1 if inspection["higher_is_better"] else -1
        checks += _baseline(settings, evaluation, evaluation.deciding_metric or name, sign)
    checks += _classes(settings, evaluation, (inspection.get("comparison") or {}).get("served_misses", ()))
    checks += _targets(evaluation)
    for text, refuses in ((printable(own.text), own.refuses) for own in evaluation.doubts):
        checks.append(_unearned(settings, text, "task") if refuses else Check(True, text, "task", is_warning=True))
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
        own, other = metric_text.show_fully(value), metric_text.show_fully(baseline)
    own += f" ({metric_text.show_interval(interval)})" if interval else ""
    figures = f"{name} is {own}, against {other} for {evaluation.baseline_names.get(name, 'the baseline')}"
    is_above = sign * value > sign * baseline and not is_equal
    if evaluation.p_value is not None:
        is_clear = evaluation.p_value <= SIGNIFICANCE
        figures += f"; against its predictions in a random order, {_show_p(evaluation.p_value)}" * is_above
    else:  # Outputs of the user's own kind.
        is_clear = all(sign * end > sign * baseline for end in interval or (value,))
    if is_above and is_clear:
        yield Check(True, f"The model beats its baseline: {figures}", "baseline")
    else:
        text = f"The model does not beat its baseline{' by more than luck would' if is_above else ''}: {figures}"
        count, unit = (evaluation.groups, "groups") if evaluation.groups else (evaluation.examples, "examples")
        hint = "Check the labels, train for longer or add examples"
        if evaluation.ungrouped:
            hint = f"It recognizes siblings, and little else. Add images of other things: these show {count:,}"
            hint += ". If the groups in the report are no siblings, --set=data.siblings=none"
        elif evaluation.folds and is_above and count < SMALL_VAL:
            hint = f"Add examples: there are only {count} {unit}"
        elif is_above and count < SMALL_VAL:
            hint += f": {evaluation.split} has only {count} {unit}, and data.val_fraction can give it more"
        yield _unearned(settings, f"{text}. {hint}", "baseline")


def _classes(settings: Gate, evaluation: Evaluation, served_misses: Container[str]) -> Iterator[Check]:
    """A mean can beat its baseline while the one class that matters is never found."""
    missed = {name: count for name, count in evaluation.missed_classes.items() if count >= LEAST_IN_A_CLASS}
    # A fold's head has seen few of such a class, or none, while the served one has seen them all.
    for name in [name for name in missed if evaluation.missed_groups.get(name, math.inf) < (evaluation.folds or 0)]:
        counts = f"its {missed.pop(name):,} examples show only {evaluation.missed_groups[name]}"
        yield Check(True, f"Cross-validation never finds {printable(name)}. Add other ones: {counts}", "classes", True)
    if new := [
        f"{printable(name)} ({count:,} examples)" for name, count in missed.items() if name not in served_misses
    ]:
        yield _unearned(settings, f"The model never finds {some(new)}. Add examples, or train for longer", "classes")
    elif missed:
        yield Check(True, f"Like the served model, it never finds {some(map(printable, missed))}", "classes", True)


def _targets(evaluation: Evaluation) -> Iterator[Check]:
    for target in evaluation.targets:
        text, interval = printable(target.describe()), target.intervals.get(target.name)
        if interval is None or interval[1] < target.wanted:
            yield Check(False, f"{text}. The model cannot reach it: ask for less, or add examples", "operating_point")
        else:
            is_short = 1 - (target.metrics[target.name] or 0) > 1.25 * (1 - target.wanted)
            yield Check(True, text, "operating_point", is_warning=is_short or target.groups < target.needed)


def _unearned(settings: Gate, text: str, rule: str) -> Check:
    if settings.beat_baseline:
        return Check(False, f"{text}. {TRIAL}", rule)
    return Check(True, f"{text}. IT MAY BE USELESS, and only gate.beat_baseline=false lets it through", rule, True)


def _show_p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _show_beside(part: Scored, name: str, limit: float) -> str:
    """With more digits only where rounding would put it on the other side of the limit."""
    value, shown = part.metrics[name], part.show(name)
    if value is None:
        return shown
    rounded = metric_text.show(value, part.intervals.get(name), part.examples)
    is_faithful = (float(rounded) > limit, float(rounded) < limit) == (value > limit, value < limit)
    return shown if is_faithful else metric_text.show_fully(value) + shown.removeprefix(rounded)
