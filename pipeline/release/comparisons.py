"""The gate's checks of a model beside the served one."""

from collections.abc import Iterator
from typing import Any

from configs.schema import Gate
from pipeline.artifacts import metric_text
from pipeline.artifacts.outcomes import Check, Difference
from pipeline.console.command import printable, show_metric

_CURE = "To serve it all the same, raise gate.tolerance or --set=gate.compare=false"


def judge(settings: Gate, inspection: dict[str, Any]) -> Iterator[Check]:
    comparison = inspection.get("comparison")
    if comparison is None:
        return
    if "obstacle" in comparison:
        cure = "Use another --root, or --set=gate.compare=false"
        yield Check(False, f"The served model cannot be compared: {comparison['obstacle']}. {cure}", "comparison")
        return
    differences = {name: Difference(**found) for name, found in comparison.get("differences", {}).items()}
    # On the ranking metric and those with a threshold, since only their direction is known for every model.
    directions = dict.fromkeys(settings.at_least, True) | dict.fromkeys(settings.at_most, False)
    directions[inspection["ranking_metric"]] = inspection["higher_is_better"]
    for name in (name for name in directions if name in comparison["candidate"] and comparison["served"]):
        figures = comparison["served"].get(name), comparison["candidate"][name]
        whole = Difference(name, directions[name], comparison.get("examples", 0), *figures, None, None, False)
        passed, text = _within_tolerance(settings, whole)
        yield Check(passed, text if passed else f"{text}{_noise(differences, name)}. {_CURE}", "comparison")
    if "all" in differences:
        yield Check(True, f"Example by example, {_describe(differences['all'])}", "noise")
    if "shared" in differences:
        yield from _shared(settings, comparison["shared_classes"], differences)
    if comparison.get("seen"):
        text = (
            f"The served model was trained on {comparison['seen']:,} of the {comparison['examples']:,} examples "
            "that are scored, so its figures flatter it"
        )
        rest = f". Without them, {_describe(differences['unseen'])}" if "unseen" in differences else ""
        yield Check(True, text + rest, "seen", is_warning=True)
    elif comparison.get("seen", 0) is None:
        text = "Whether the served model was trained on examples that are scored is not known, since its data is gone"
        yield Check(True, text, "seen")


def _shared(settings: Gate, classes: int, differences: dict[str, Difference]) -> Iterator[Check]:
    """A served model fails every example of a new class, which would hide that the new one is worse at the others."""
    where = f"On the {classes:,} {'class' if classes == 1 else 'classes'} that both models know"
    passed, text = _within_tolerance(settings, differences["shared"])
    text = f"{where}, {text}{_noise(differences, differences['shared'].metric, 'shared')}"
    yield Check(passed, text if passed else f"{text}. {_CURE}", "shared_classes")
    answered = differences.get("shared_as_answered")
    if answered and passed and not (found := _within_tolerance(settings, answered))[0]:
        # Any new class draws a few of the others' examples, so only a loss beyond noise counts against it.
        text = f"{where}, once the new classes may be the answer, {found[1]}; {_verdict(answered)}"
        is_noise = not answered.is_beyond_noise
        yield Check(is_noise, text if is_noise else f"{text}. {_CURE}", "shared_classes", is_warning=is_noise)


def _within_tolerance(settings: Gate, found: Difference) -> tuple[bool, str]:
    old, new, sign = found.served, found.candidate, 1 if found.higher_is_better else -1
    passed = old is None or (new is not None and sign * (old - new) <= settings.tolerance * abs(old))
    before, after = _figures(found)
    verdict, margin = ("no worse than", "within") if passed else ("worse than", "by over")
    text = f"is {after}, {verdict} the served model's {before} {margin} gate.tolerance, {100 * settings.tolerance:g}%"
    return passed, f"{printable(found.metric)} {text}"


def _noise(differences: dict[str, Difference], metric: str, scope: str = "all") -> str:
    found = differences.get(scope)
    return f"; {_verdict(found)}" if found and found.metric == metric else ""


def _verdict(found: Difference) -> str:
    return f"the difference is {'beyond' if found.is_beyond_noise else 'within'} noise"


def _describe(found: Difference) -> str:
    before, after = _figures(found)
    counts = "" if found.better is None else f", better on {found.better:,} and worse on {found.worse:,}"
    figures = f"{printable(found.metric)} goes from the served model's {before} to {after}"
    return f"{figures} on {found.examples:,} examples{counts}: {_verdict(found)}"


def _figures(found: Difference) -> tuple[str, str]:
    """With more digits only where two figures that differ would look alike."""
    before, after = (metric_text.show(value, None, found.examples) for value in (found.served, found.candidate))
    is_hidden = before == after and found.served != found.candidate
    return (show_metric(found.served), show_metric(found.candidate)) if is_hidden else (before, after)
