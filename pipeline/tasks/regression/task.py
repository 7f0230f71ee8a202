"""From an image to one number or several, each with an interval."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from configs.errors import InputError
from configs.schema import Config, Data
from pipeline.artifacts.evaluations import Doubt, Evaluation
from pipeline.artifacts.metric_text import Meaning, share
from pipeline.fields import Field, Image, Value
from pipeline.formats.cells import escaped
from pipeline.schema import Schema
from pipeline.statistics import counts, randomization
from pipeline.tasks.base import Annotations, Arrays, Baseline, Batches, Measure, Presentation, Suspect, Task
from pipeline.tasks.regression import settings

OUTPUTS = ("value", "low", "high")
MISSED_SHARE = 0.1  # Of the intervals.
WRONG_SHARE = 0.03  # The prior, that a label is wrong.
LEAST_SCORE, LISTED_SHARE = 0.15, 0.03


class Errors(Measure):
    """With several targets each metric is their mean, and each has its own as in r2/<target>."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._targets = targets

    def keep(self, batch: Arrays) -> Arrays:
        truth = batch["truth/value"].astype(np.float64)
        return {"truth": truth, "error": batch["value"].reshape(truth.shape) - truth}

    def values(self, kept: Arrays) -> dict[str, float]:
        squares, errors = np.square(kept["error"]).mean(axis=0), np.abs(kept["error"])
        each = {"rmse": np.sqrt(squares), "r2": 1 - counts.ratio(squares, (kept["truth"] - kept["truth"][0]).var(0))}
        found = {name: float(own.mean()) for name, own in each.items()}
        each |= {"mae": errors.mean(0), "mae_ratio": counts.ratio(errors.mean(0), _from_median(kept["truth"]).mean(0))}
        for name, own in each.items() if len(self._targets) > 1 else ():
            found |= {f"{name}/{target}": value for target, value in zip(self._targets, own.tolist(), strict=True)}
        return found


class Regression(Task):
    kind, job, truth, truth_type = "numbers", "Predicts a number from an image", "value", Value
    preset, layouts, finds_suspects = "regression", ("table",), True
    models = {"regression": settings.Ridge}
    metrics = {
        "mae": Meaning(False, "The mean absolute error, in the label's own unit."),
        "mae_ratio": Meaning(False, "The mean absolute error, as a share of the best constant prediction's."),
        "rmse": Meaning(False, "The root of the mean squared error. Large errors cost the most."),
        "r2": Meaning(True, "The share of the labels' variance that is explained. The mean scores 0.", -math.inf, 1),
        "coverage": share("The share of labels that lie in their 90% interval."),
        "interval_width": Meaning(False, "The width of the 90% interval, in the label's own unit."),
    }

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        return {"image": Image(data.image_shape, "uint8"), "value": Value((class_count,))}

    @classmethod
    def schema_for(cls, data: Data, classes: Iterable[str] = (), colours: tuple[tuple[int, ...], ...] = ()) -> Schema:
        """The names that a source gives are the targets'."""
        targets = tuple(classes) or (cls.truth,)
        return dataclasses.replace(super().schema_for(data, targets), classes=(), targets=targets)

    def annotate(
        self, labels: Sequence[tuple[Any, ...]], facts: Sequence[Mapping[str, Any]], data: Data
    ) -> Annotations:
        targets, values = self.schema.targets, np.array(labels)
        for name, column in zip(targets, values.T, strict=True):
            if np.ptp(column) <= 1e-5 * np.abs(column).max():
                hint = "Check data.label_column" if not np.ptp(column) else "Take away what they have in common"
                raise InputError(f"The numbers in `{name}` are all alike in their first five digits. {hint}.")
        ranges = (f"{n} from {own.min():g} to {own.max():g}" for n, own in zip(targets, values.T, strict=True))
        units = tuple(10.0 ** round(math.log10(own)) for own in spread(values).tolist())
        return Annotations(targets, [()] * len(labels), labels, reading=", ".join(ranges), units=units)

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        return stored | {"value": list(values)}

    def fits_outputs(self) -> bool:
        return "value" in self.outputs

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        """From the split itself, so that no constant prediction can beat them."""
        truth = np.concatenate([batch["value"] for batch in split()]).reshape(-1, *self.outputs["value"].shape)
        low, median, high = np.quantile(truth, (MISSED_SHARE / 2, 0.5, 1 - MISSED_SHARE / 2), axis=0)
        constants = {"the median": median, "the mean": truth.mean(axis=0, dtype=np.float64)}
        return {name: {"value": own, "low": low, "high": high} for name, own in constants.items()}

    def keep(self, batch: Arrays) -> Arrays:
        others: Arrays = {name: batch[name] for name in ("low", "high", "unfamiliar") if name in batch}
        return {"truth": batch["value"], "value": self.predicted(batch, "value"), **others}

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        """By rank, so that one wild label decides nothing."""
        predicted, truth = (randomization.ranks(kept[n].reshape(kept["truth"].shape)) for n in ("value", "truth"))
        return [(predicted[:, [column]], truth[:, [column]]) for column in range(truth.shape[1])]

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return {"truth": self._spell(kept["truth"][row]), "prediction": self._spell(self._rounded(kept["value"][row]))}

    def output_cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return dict(self.present({name: own[row] for name, own in kept.items() if name != "truth"}).rows[0])

    def doubts(self, evaluation: Evaluation, config: Config) -> Iterator[Doubt]:
        for name in self.schema.targets:
            if (evaluation.metrics.get(f"mae_ratio/{name}") or 0) >= 1:
                text = f"The model predicts `{name}` no better than a constant. Leave it out of data.label_column"
                yield Doubt(text=text, refuses=True)
        if evaluation.intervals.get("coverage", (0, 1))[1] < 1 - MISSED_SHARE - 0.02:
            yield Doubt(text=f"The 90% intervals are too narrow here: their coverage is {evaluation.show('coverage')}")

    def suspects(self, kept: Arrays, groups: np.ndarray) -> Iterator[Suspect]:
        """The largest residuals. A right label has a Laplace error, and a wrong one may be any."""
        truth, value = kept["truth"], kept["value"].reshape(kept["truth"].shape)
        errors, ranges = np.abs(value - truth), np.sqrt(12) * spread(truth)
        scales = np.quantile(errors, 0.8, axis=0) / math.log(5) + 1e-6 * ranges
        odds = (errors / scales + np.log(2 * scales / ranges * WRONG_SHARE)).max(axis=1)
        scores = 1 / (1 + np.exp(-odds))
        for place, row in enumerate(np.argsort(-odds, kind="stable").tolist()):
            if scores[row] >= LEAST_SCORE or place < LISTED_SHARE * len(odds):
                yield Suspect(float(scores[row]), row, self._spell(truth[row]), self._spell(self._rounded(value[row])))

    def present(self, outputs: Mapping[str, Any]) -> Presentation:
        targets, names = self.schema.targets, [name for name in OUTPUTS if name in outputs]
        columns = {name: np.ravel(outputs[name]) for name in names}
        cells = [
            (f"{name}({escaped(target)})" if targets[1:] else name, f"{columns[name][place]:.7g}")
            for (place, target), name in itertools.product(enumerate(targets), names)
        ]
        cells += self.plain_cells({name: value for name, value in outputs.items() if name not in names})
        form = "{} {:.10g}" + " ({:.10g} to {:.10g})" * (len(names) == len(OUTPUTS))
        shown = zip(targets, *map(self._rounded, columns.values()), strict=True)
        headline = " · ".join(itertools.starmap(form.format, shown))
        if outputs.get("unfamiliar"):
            headline = f"Unfamiliar: this is unlike the training images, so don't rely on “{headline}”"
        return Presentation(headline, [], [cells], frozenset({*names, "unfamiliar"}))

    def _spell(self, values: Any) -> str:
        return self.schema.fields["value"].describe(values, self.schema)

    def _rounded(self, values: np.ndarray) -> list[float]:
        """To a hundredth of each target's unit."""
        pairs = zip(np.ravel(values).tolist(), self.schema.units, strict=True)
        return [round(value, 2 - round(math.log10(unit))) + 0.0 for value, unit in pairs]


def spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, which a few wild values do not move. It is never 0."""
    wide = values.astype(np.float64)
    inner = wide.clip(*np.quantile(wide, (0.05, 0.95), axis=0, method="nearest"))
    return np.where(np.ptp(inner, axis=0), inner.std(axis=0), np.where(np.ptp(wide, axis=0), wide.std(axis=0), 1))


def _from_median(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(values - np.median(values, axis=0)))
