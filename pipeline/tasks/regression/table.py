"""From numbers to numbers: the times table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from configs.schema import Data
from pipeline.artifacts.metric_text import Meaning, share
from pipeline.fields import Field, Numbers
from pipeline.statistics import counts, randomization
from pipeline.tasks.base import Arrays, Baseline, Batches, Task
from pipeline.tasks.regression import settings


class TableRegression(Task):
    kind, job, truth, truth_type, is_exhaustive = "table", "Predicts numbers from numbers", "target", Numbers, True
    models = {"times_table": settings.TimesTable}
    metrics = {
        "mse": Meaning(False, "The mean squared difference from the target."),
        "exact": share("The share of predictions that are right once rounded."),
    }

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        return {"input": Numbers((2,), "uint8"), "target": Numbers((1,), "uint8")}

    @property
    def _predicted(self) -> list[str]:
        return self.outputs_like(Numbers, self.schema.shapes["target"])

    def fits_outputs(self) -> bool:
        return bool(self._predicted)

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        return {"the mean target": dict.fromkeys(self._predicted, counts.mean_row(train_sample(), "target"))}

    def keep(self, batch: Arrays) -> Arrays:
        return {"truth": batch["target"], "prediction": self.predicted(batch, self._predicted[0])}

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [randomization.standardized(kept["prediction"], kept["truth"])]

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return {name: float(column[row].item()) for name, column in kept.items()}

    def present_example(self, row: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], str]:
        """A product, as that many rows and columns of dots."""
        (rows, columns), dots = row["input"].astype(int), np.full((19, 19, 1), 255, np.uint8)
        dots[1 : 2 * rows : 2, 1 : 2 * columns : 2] = 0
        return {"input": dots}, f"{rows} x {columns} = {row['target'][0]:g}"
