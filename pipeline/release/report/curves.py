"""What the report's charts show."""

import math

from pipeline.artifacts.evaluations import Calibration
from pipeline.formats.charts import Chart
from pipeline.release.report.subjects import Subject


def validation(subject: Subject) -> Chart | None:
    """The ranking metric at each evaluation, beside its baseline."""
    rows, evaluation = subject.history.evaluations if subject.history else [], subject.evaluation
    if not rows:
        return None
    split = "val" if any(row["split"] == "val" for row in rows) else rows[0]["split"]
    metric = subject.metric or next(iter(rows[0]["metrics"]), "")
    values = {row["step"]: row["metrics"].get(metric) for row in rows if row["split"] == split}
    if evaluation and evaluation.split == split:
        values[evaluation.step] = evaluation.metrics.get(metric)
    points = sorted((step, value) for step, value in values.items() if value is not None)
    baseline = evaluation.baseline.get(metric) if evaluation and evaluation.split == split else None
    guide = [(0, baseline), (max(values), baseline)] if baseline is not None else []
    chosen = next((point for point in points if evaluation and point[0] == evaluation.step), None)
    return Chart(f"{metric} on {split}", "step", points, guide=guide, marked=chosen) if points else None


def reliability(calibration: Calibration) -> Chart:
    """Dots, since a line would give a bin of one example the weight of a bin of a thousand."""
    most = max(part.examples for part in calibration.bins)
    dots = [(part.confidence, part.accuracy, 1.2 + 6 * math.sqrt(part.examples / most)) for part in calibration.bins]
    return Chart("How often it is right", "the probability that it gave", dots=dots, guide=[(0, 0), (1, 1)])
