"""Two of the first screen's questions: how good is the model, and was it released?"""

from typing import Literal, NamedTuple

from pipeline import tasks
from pipeline.artifacts import metric_text
from pipeline.artifacts.evaluations import Evaluation
from pipeline.release.report import subjects
from pipeline.release.report.subjects import Subject
from pipeline.sources.folders import some
from pipeline.tasks.base import IDENTITY

Tone = Literal["good", "warning", "bad", "plain"]
Standing = Literal["beats", "is within noise of", "does not beat"]
TONES: dict[Standing, Tone] = {"beats": "good", "is within noise of": "warning", "does not beat": "bad"}
DIRECTIONS = {1: "higher is better", -1: "lower is better", 0: ""}
UNFINISHED: dict[str, tuple[Tone, str]] = {
    "running": ("warning", "The run has not ended: it is still going, or it was killed."),
    "interrupted": ("warning", "The run was interrupted."),
    "diverged": ("bad", "Training diverged."),
    "failed": ("bad", "The run failed."),
}


class Bar(NamedTuple):
    label: str
    value: str
    share: float


class Answer(NamedTuple):
    tone: Tone
    headline: str
    sentences: list[str]
    bars: tuple[Bar, ...] = ()


def standing(evaluation: Evaluation, metric: str, sign: int, other: float | None) -> Standing | None:
    """How the model stands to a rival's value. None where that cannot be told."""
    value = evaluation.metrics.get(metric)
    if other is None or not sign:
        return None
    if value is None or sign * value <= sign * other:
        return "does not beat"
    worst_end = min(sign * end for end in evaluation.intervals.get(metric, (value,)))
    return "beats" if worst_end > sign * other else "is within noise of"


def against_baseline(subject: Subject) -> Standing | None:
    evaluation, metric = subject.evaluation, subject.deciding_metric
    result = standing(evaluation, metric, subject.sign(metric), evaluation.baseline.get(metric)) if evaluation else None
    verdicts = [check for check in subject.outcome.checks if check.rule == "baseline"] if subject.outcome else []
    if not verdicts or result in (None, "does not beat"):
        return result
    return "beats" if verdicts[0].passed and not verdicts[0].is_warning else "is within noise of"  # As the gate found.


def quality(subject: Subject) -> Answer:
    evaluation, metric = subject.evaluation, subject.deciding_metric
    if subject.search and subject.is_only_searched:
        return Answer("plain", "Searched, and not judged yet", subject.search.verdict())
    if evaluation is None or metric not in evaluation.metrics:
        return Answer("plain", "Not scored", ["There is no score of a finished model from this run."])
    result, sentences = against_baseline(subject), []
    if evaluation.split == "train":
        sentences.append("It was scored on its own training examples, which says nothing about new ones.")
    sentences += [f"{doubt.text}." for doubt in evaluation.doubts]
    sentences += [evaluation.flattery] * bool(evaluation.ungrouped)
    if result == "is within noise of" and evaluation.p_value is not None:
        sentences.append("Its predictions, dealt to the examples at random, could fit them as well.")
    if metric != subject.metric and evaluation.targets:
        sentences.append(f"Its operating point gives up {subject.metric} on purpose, so {metric} decides.")
    elif metric != subject.metric:
        sentences.append(f"{subject.metric} can tell neither it nor the baseline from the truth, so {metric} decides.")
    sentences += _against_the_input(subject, evaluation)
    if (test := subject.closing_test) and metric in test.metrics:
        sentences.append(f"On the {test.examples:,} held-out test examples: {test.show(metric)}.")
    if corrected := [
        f"{own.corrected} in {'train' if own.folds else own.split}" for own in subject.scored if own.corrected
    ]:
        sentences.append(
            f"Corrections: {'; '.join(corrected)}. Fixing only the labels that a model disputes flatters it."
        )
    if result is None:
        return Answer("plain", "No baseline was measured", sentences)
    misses = [check for check in subject.outcome.checks if check.rule == "classes"] if subject.outcome else []
    if misses and result == "beats":
        return Answer("warning", "It beats the baseline, but misses a class", sentences, _bars(evaluation, metric))
    tone = "warning" if result == "beats" and sentences and _has_doubts(subject, evaluation) else TONES[result]
    return Answer(tone, f"It {result} the baseline", sentences, _bars(evaluation, metric))


def serving(subject: Subject) -> Answer:
    outcome, versions, holders = subject.outcome, subject.versions, subject.holders
    if versions is None:
        return Answer("bad", "Unknown", ["The versions cannot be read."])
    if subject.is_only_searched:
        return Answer("plain", "No", ["A search pushes nothing."])
    if outcome and outcome.status in UNFINISHED:
        tone, reason = UNFINISHED[outcome.status]
        return Answer(
            tone, f"Yes, as version {holders[-1]}" if subject.is_served else "No", [reason, _what_is_served(subject)]
        )
    checks = outcome.checks if outcome else ()
    failures = [f"{check.text}." for check in checks if not check.passed]
    if failures:
        stays = f"Version {holders[-1]}, this same model from before, stays in service." if subject.is_served else ""
        reasons = [*failures[:2], _whose_rule(subject), stays or _what_is_served(subject)]
        return Answer("bad", "No: the gate refused it", reasons)
    if subject.is_served:
        warnings = [f"{check.text}." for check in checks if check.is_warning]
        origin = versions[-1].lineage.get("copy_of")
        how = "The gate passed it" + (", with a warning:" if warnings else ".")
        how = f"A rollback brought back version {origin}." if origin else how
        is_doubtful = warnings or origin or against_baseline(subject) == "does not beat"
        findings = warnings[:2] or [f"{check.text}." for check in checks if check.rule == "noise" and not origin][:1]
        return Answer("warning" if is_doubtful else "good", f"Yes, as version {holders[-1]}", [how, *findings])
    if holders:
        is_withdrawn = any(own.lineage.get("withdraws") == subject.export["digest"] for own in versions)
        fate = "rolled back" if is_withdrawn else "replaced"
        return Answer("warning", f"No: it was {fate}", [f"It was version {holders[-1]}.", _what_is_served(subject)])
    reason = "No version holds this model." if outcome else "Nothing records how this run ended."
    return Answer("warning", "No", [reason, _what_is_served(subject)])


def _whose_rule(subject: Subject) -> str:
    rules = {check.rule for check in subject.outcome.checks if not check.passed} if subject.outcome else set()
    if subject.config and not rules.isdisjoint(("threshold", "slice")):
        limits = (
            f"gate.{key}.{n}={v:g}"
            for key in ("at_least", "at_most")
            for n, v in getattr(subject.config.gate, key).items()
        )
        if text := some(limits):
            return f"The threshold is your own, from this run's config: {text}."
    return (
        "The demand is your own, in operating_point." if "operating_point" in rules else "That is Shardline's own rule."
    )


def _what_is_served(subject: Subject) -> str:
    if not subject.versions:
        return "No version is in service."
    number, _, lineage = subject.versions[-1]
    origin = f", a copy of version {lineage['copy_of']}," if "copy_of" in lineage else ""
    scores = subjects.of_version(lineage)
    metric = scores and (scores.ranking_metric or subject.metric)
    score = f", with {metric} {scores.show(metric)} on its own data" if scores and metric in scores.metrics else ""
    return f"Version {number}{origin} is in service{score}."


def _beside_the_input(subject: Subject, evaluation: Evaluation) -> dict[str, Standing]:
    handed_back = evaluation.baselines.get(IDENTITY, {})
    found = {
        name: standing(evaluation, name, subject.sign(name), handed_back.get(name)) for name in evaluation.headline
    }
    return {name: result for name, result in found.items() if result}


def _against_the_input(subject: Subject, evaluation: Evaluation) -> list[str]:
    """Metric by metric, since sharpening can win on looks and lose on pixels."""
    found = _beside_the_input(subject, evaluation)
    return [
        f"It {result} the identity baseline on {', '.join(name for name in found if found[name] == result)}."
        for result in dict.fromkeys(found.values())
    ]


def _has_doubts(subject: Subject, evaluation: Evaluation) -> bool:
    test, metric = subject.closing_test, subject.deciding_metric
    on_test = test and standing(test, metric, subject.sign(metric), test.baseline.get(metric))
    is_behind = "does not beat" in (on_test, *_beside_the_input(subject, evaluation).values())
    return evaluation.split == "train" or is_behind or bool(evaluation.doubts)


def _bars(evaluation: Evaluation, metric: str) -> tuple[Bar, ...]:
    values = [evaluation.metrics[metric] or 0, evaluation.baseline[metric] or 0]
    meaning = tasks.meaning(metric)
    longest = max(*map(abs, values), 1 if meaning and meaning.highest == 1 else 0) or 1
    own = metric_text.show(evaluation.metrics[metric], evaluation.intervals.get(metric), evaluation.examples)
    baseline = f"Baseline: {evaluation.baseline_names.get(metric, 'a constant prediction')}"
    return (
        Bar("This model", own, max(values[0], 0) / longest),
        Bar(baseline, evaluation.show_baseline(metric), max(values[1], 0) / longest),
    )
