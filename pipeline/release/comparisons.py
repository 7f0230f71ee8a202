"""The gate's checks of a model beside the served one."""

from collections.abc import Iterator
from typing import Any

from configs.schema import Gate
from pipeline.artifacts import metric_text
from pipeline.artifacts.outcomes import Check
from pipeline.console.command import printable
from pipeline.statistics.differences import Difference

_HINT = "To serve it all the same, raise gate.tolerance or --set=gate.compare=false"


def judge(settings: Gate, inspection: dict[str, Any]) -> Iterator[Check]:
    comparison = inspection.get("comparison")
    if comparison is None:
        return
    if "obstacle" in comparison:
        hint = "Use another --root, or --set=gate.compare=false"
        yield Check(False, f"The served model cannot be compared: {comparison['obstacle']}. {hint}", "comparison")
        return
    if comparison["seen"]:
        text = f"One of the two models learned from {comparison['seen']:,} of the scored examples, or from their groups"
        if not comparison["is_fair"]:
            yield Check(True, f"{text}. Too few are left to compare them, so the baseline decides", "seen", True)
            return
        yield Check(True, f"{text}, so they are compared on the other {comparison['examples']:,}", "seen")
    elif comparison["seen"] is None:
        text = "Whether the served model was trained on examples that are scored is not known, since its data is gone"
        yield Check(True, text, "seen")

    differences = {name: Difference(**found) for name, found in comparison["differences"].items()}
    # On the ranking metric and those with a threshold, since only their direction is known for every model.
    directions = dict.fromkeys(settings.at_least, True) | dict.fromkeys(settings.at_most, False)
    directions[inspection["ranking_metric"]] = inspection["higher_is_better"]
    for name in (name for name in directions if name in comparison["candidate"]):
        figures = comparison["served"].get(name), comparison["candidate"][name]
        is_significant = comparison["significant"].get(name)
        whole = Difference(name, directions[name], comparison["examples"], *figures, None, None, bool(is_significant))
        yield _check(settings, whole, "comparison", is_tested=is_significant is not None)
    if "all" in differences:
        yield Check(True, f"Example by example, {_describe(differences['all'])}", "noise")
    # A served model fails every example of a new class, which would hide that the new one is worse at the others.
    if "shared" in differences:
        count = comparison["shared_classes"]
        where = f"On the {count:,} {'class' if count == 1 else 'classes'} that both models know, "
        yield (among := _check(settings, differences["shared"], "shared_classes", where))
        if among.passed and (answered := differences.get("shared_as_answered")):
            # Any new class draws a few of the others' examples.
            lenient = settings.model_copy(update={"tolerance": settings.margin})
            found = _check(lenient, answered, "shared_classes", f"{where}once the new classes may be the answer, ")
            yield from [found] * (found.is_warning or not found.passed)


def _check(settings: Gate, found: Difference, rule: str, where: str = "", *, is_tested: bool = True) -> Check:
    """A loss refuses if it is statistically significant or, where that cannot be tested, over the margin."""
    before, after = _figures(found)
    start, served = f"{where}{printable(found.metric)} is {after}", f"the served model's {before}"
    if found.served is None or found.candidate is None:
        return Check(found.served is None, f"{start}, against {served}", rule)
    loss = (found.served - found.candidate) * (1 if found.higher_is_better else -1)
    tolerance = (settings.tolerance or 0) if is_tested else settings.margin
    if loss <= tolerance * abs(found.served):
        within = f" within gate.tolerance, {100 * tolerance:g}%" if loss > 0 else ""
        return Check(True, f"{start}, no worse than {served}{within}", rule)
    if is_tested and not found.is_beyond_noise:
        text = f"{start}, behind {served}, but on {found.examples:,} examples that is {_significance(found)}"
        return Check(True, text, rule, is_warning=loss > settings.margin * abs(found.served))
    how = f"; the loss is {_significance(found)}" if is_tested else f" by over gate.tolerance, {100 * tolerance:g}%"
    return Check(False, f"{start}, worse than {served}{how}. {_HINT}", rule)


def _significance(found: Difference) -> str:
    return f"{'' if found.is_beyond_noise else 'not '}statistically significant"


def _describe(found: Difference) -> str:
    before, after = _figures(found)
    counts = "" if found.better is None else f", better on {found.better:,} and worse on {found.worse:,}"
    figures = f"{printable(found.metric)} goes from the served model's {before} to {after}"
    return f"{figures} on {found.examples:,} examples{counts}: the difference is {_significance(found)}"


def _figures(found: Difference) -> tuple[str, str]:
    """With more digits only where two figures that differ would look alike."""
    before, after = (metric_text.show(value, None, found.examples) for value in (found.served, found.candidate))
    is_hidden = before == after and found.served != found.candidate
    return (
        (metric_text.show_fully(found.served), metric_text.show_fully(found.candidate))
        if is_hidden
        else (before, after)
    )
