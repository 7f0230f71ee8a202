"""The tables about the root: its runs and its versions."""

from typing import Any

from pipeline.artifacts import evaluations, outcomes
from pipeline.release import inventory
from pipeline.release.report import subjects
from pipeline.release.report.subjects import Subject
from pipeline.release.report.tables import Cell, Table, score

MOST_RUNS, MOST_SETTINGS = 20, 6
ENDINGS = {"running": "has not ended"} | {name: name for name in ("refused", "diverged", "interrupted", "failed")}


def show_date(date: str) -> str:
    return date[:16].replace("T", " ")


def runs(subject: Subject) -> Table:
    """This run, then the newest others, each with how its settings differ from this one's."""
    found = list(reversed(subject.read(inventory.list_runs, subject.root) or []))
    found.sort(key=lambda run: run["model_dir"] != subject.folders.run)
    own = found[0] if found and found[0]["model_dir"] == subject.folders.run else None
    rows = [_run_row(subject, run, own) for run in found[:MOST_RUNS]]
    return Table(["Run", "Status", "Step", "Score"], rows, words=2, marked=0 if own else None)


def versions(subject: Subject) -> Table:
    rows: list[list[Cell]] = []
    for number, _, lineage in reversed(subject.versions or []):
        scores = subjects.of_version(lineage)
        origin = f"A copy of version {lineage['copy_of']}" if "copy_of" in lineage else f"Run {lineage.get('run', '')}"
        rows.append(
            [
                Cell(f"Version {number}" + ("" if rows else ", in service"), show_date(lineage.get("pushed_at", ""))),
                Cell(origin if "copy_of" in lineage or "run" in lineage else ""),
                Cell(f"{scores.step:,}" if scores else ""),
                _score(scores, (scores and scores.ranking_metric) or subject.metric),
            ]
        )
    return Table(["Version", "From", "Step", "Score when pushed"], rows, words=2, marked=0)


def _run_row(subject: Subject, run: dict[str, Any], own: dict[str, Any] | None) -> list[Cell]:
    outcome, settings = subject.read(outcomes.Outcome.load, run["model_dir"]), own["settings"] if own else {}
    differing = [
        "other data, so its score is not comparable" if key == "data" else f"{key}={value}"
        for key, value in sorted(run["settings"].items(), key=lambda item: item[0] != "data")
        if value != settings.get(key)
    ]
    notes = [show_date(run["date"] or ""), *differing[:MOST_SETTINGS], "…" * (len(differing) > MOST_SETTINGS)]
    ending = ENDINGS.get(outcome.status, "") if outcome else ""
    pushed = f"{'is' if run['served'] else 'was'} version {run['versions'][-1]}" if run["versions"] else ""
    scores = None if outcome and not outcome.export else subject.read(evaluations.read, run["model_dir"])
    return [
        Cell(run["run"] + " (this one)" * (run is own), "; ".join(filter(None, notes))),
        Cell(ending, f"earlier, it {pushed}" if pushed else "") if ending else Cell(pushed or "not pushed"),
        Cell(f"{run['step']:,}"),
        _score(scores, (scores and scores.ranking_metric) or run["metric"] or ""),
    ]


def _score(scores: evaluations.Evaluation | None, metric: str) -> Cell:
    if scores is None or not scores.headline:
        return Cell("")
    metric = metric if metric in scores.metrics else scores.headline[0]
    value, interval = score(scores, metric)
    return Cell(value, "\n".join(filter(None, [interval, f"{metric} on {scores.split}"])))
