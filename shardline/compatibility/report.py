"""report.write, from when the chain handed the report what it knew."""

from typing import Any, NamedTuple

from configs.schema import Config
from pipeline.artifacts.outcomes import Check, Outcome, Stage
from pipeline.dataset import Dataset
from pipeline.release.report import page, subjects


class Facts(NamedTuple):
    config: Config
    command: str
    dataset: Dataset
    model_dir: str
    export_folder: str
    evaluation: dict[str, Any]
    inspection: dict[str, Any]


def write(root: str, facts: Facts, checks: list[Check], verdict: str, stages: list[Stage]) -> str:
    outcome = Outcome(
        status="pushed" if all(check.passed for check in checks) else "refused",
        verdict=verdict,
        command=facts.command,
        config=facts.config.model_dump(mode="json"),
        checks=tuple(Check(*check) for check in checks),
        comparison=facts.inspection.get("comparison"),
        stages=tuple(stages),
    )
    folders = subjects.Folders(facts.dataset.folder, facts.model_dir, facts.export_folder)
    return page.write(subjects.Subject(root, outcome, folders))
