"""Where one label an image differs from several."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from configs.schema import Data
from pipeline.artifacts.evaluations import Metrics
from pipeline.fields import Field, Image, Label, Labels
from pipeline.formats.cells import as_text, escaped
from pipeline.statistics import counts, randomization
from pipeline.statistics.differences import Series
from pipeline.tasks.base import Arrays, Baseline, Batches
from pipeline.tasks.classification import metrics, suspects
from pipeline.tasks.classification.operating_point import UNSURE
from pipeline.tasks.classification.task import Classification
from pipeline.tasks.classification.temperature import as_two_classes


class SingleLabel(Classification):
    job, truth, truth_type, has_one_class = "Classifies an image", "label", Label, True

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        return {"image": Image(data.image_shape, "uint8"), "label": Label((), "int32")}

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        return stored | {"label": [label for (label,) in values]}

    def flags(self, batch: Arrays) -> np.ndarray:
        return np.asarray(batch["label"][:, None] == np.arange(len(self.schema.classes)))

    def choose(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.flags({"label": metrics.predicted_class(outputs)})

    def spell(self, flags: np.ndarray) -> str:
        return self.schema.classes[flags.argmax()]

    def claims(self, kept: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return kept["probabilities"][kept["chosen"]], kept["truth"][kept["chosen"]]

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(kept["chosen"], kept["truth"])] if kept else []

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        if not kept:
            return {}
        return super().cells(kept, row) | {"confidence": kept["probabilities"][row, kept["chosen"][row].argmax()]}

    def mistakes(self, kept: Arrays) -> tuple[np.ndarray, np.ndarray] | None:
        return (~self.claims(kept)[1], self.claims(kept)[0]) if kept else None

    def keep_shared(self, batch: Arrays, shared: np.ndarray) -> Arrays:
        if not self.has_probabilities:
            return {}
        truth, scores = batch["label"], batch["probabilities"]
        among = shared[scores[:, shared].argmax(axis=1)]
        return {"counts": np.isin(truth, shared), "among": among == truth, "freely": scores.argmax(axis=1) == truth}

    def shared_series(self, kept: Arrays) -> dict[str, tuple[str, Series]]:
        """First among the shared classes alone, so that both models face one task, and then among all that each has."""
        named = {"shared": "among", "shared_as_answered": "freely"}
        return {name: ("accuracy", Series.mean_of(kept[column])) for name, column in named.items()}

    def deciding_metric(self, ranking_metric: str, own: Metrics, baseline: Metrics) -> str:
        """An operating point gives up accuracy on purpose."""
        return "balanced_accuracy" if "chosen" in self.outputs and "balanced_accuracy" in own else ranking_metric

    @property
    def compared_outputs(self) -> list[str]:
        """Without an operating point, for the same reason."""
        return [name for name in super().compared_outputs if name != "chosen"]

    def doubt(self, logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        others = np.where(truth, -np.inf, logits)
        return suspects.chance_wrong(logits, truth), self.flags({"label": others.argmax(axis=1)})

    def served_outputs(self, predictions: dict[str, Any], tf: Any) -> dict[str, Any]:
        if added := super().served_outputs(predictions, tf):
            label = tf.argmax(tf.cast(predictions.get("chosen", predictions["probabilities"]), tf.float32), axis=1)
            name = tf.gather(list(self.schema.classes), label)
            added |= {
                "label": label,
                "class_name": tf.where(predictions[UNSURE], UNSURE, name) if UNSURE in predictions else name,
            }
        return added

    def summarize(self, outputs: Mapping[str, Any], chosen: list[str]) -> tuple[str, list[tuple[str, str]]]:
        probability = outputs["probabilities"][self.schema.classes.index(chosen[0])]
        return f"{chosen[0]} ({probability:.1%})", [
            ("class", UNSURE if outputs.get(UNSURE) else as_text(chosen[0])),
            ("probability", f"{probability:.6f}"),
        ]


class MultiLabel(Classification):
    job, truth, truth_type = "Gives an image every label that fits", "labels", Labels

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        return {"image": Image(data.image_shape, "uint8"), "labels": Labels((class_count,), "uint8")}

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        return stored | {"labels": list(values)}

    def flags(self, batch: Arrays) -> np.ndarray:
        return batch["labels"] > 0

    def choose(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        given = (outputs[name] > 0 for name in self.outputs_like(Labels) if name in outputs)
        return next(given, outputs["probabilities"] >= metrics.UNDECIDED)

    def spell(self, flags: np.ndarray) -> str:
        return self.schema.fields["labels"].describe(flags, self.schema)

    def claims(self, kept: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return kept["probabilities"], kept["truth"]

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        shares, chosen = self.shares(split), self.outputs_like(Labels)
        return {
            name: dict.fromkeys(self.scores, shares) | dict.fromkeys(chosen, shares >= least)
            for name, least in (("the majority labels", 0.5), ("every label", 0))
        }

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [randomization.standardized(kept["probabilities"], kept["truth"])] if kept else []

    def mistakes(self, kept: Arrays) -> tuple[np.ndarray, np.ndarray] | None:
        if not kept:
            return None
        is_wrong = kept["chosen"] != kept["truth"]
        return is_wrong.any(axis=1), (is_wrong * np.abs(kept["truth"] - kept["probabilities"])).max(axis=1)

    def keep_shared(self, batch: Arrays, shared: np.ndarray) -> Arrays:
        kept = {name: columns[:, shared] for name, columns in self.keep(batch).items()}
        return kept and kept | {"counts": np.ones(len(kept["truth"]), bool)}

    def shared_series(self, kept: Arrays) -> dict[str, tuple[str, Series]]:
        truth, scores = kept["truth"], kept["probabilities"]

        def of(rows: np.ndarray) -> float:
            return float(counts.mean_of_defined(metrics.average_precisions(truth[rows], scores[rows])))

        return {"shared": ("mean_average_precision", Series(of, width=2 * truth.shape[1]))}

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(super().logits(probabilities) - np.log(np.maximum(1 - probabilities, 1e-7)))

    def doubt(self, logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        each = suspects.chance_wrong(*as_two_classes(logits, truth)).reshape(truth.shape)
        return 1 - np.prod(1 - each, axis=1), truth ^ (each >= np.minimum(0.5, each.max(axis=1, keepdims=True)))

    def served_outputs(self, predictions: dict[str, Any], tf: Any) -> dict[str, Any]:
        """`class_names` is empty at each class that is not chosen."""
        added = super().served_outputs(predictions, tf)
        for name in self.outputs_like(Labels)[:1] if added else ():
            added["class_names"] = tf.where(predictions[name], added["classes"], "")
        return added

    def to_python(self, name: str, value: Any) -> Any:
        texts = super().to_python(name, value)
        return list(filter(None, texts)) if name == "class_names" else texts

    def summarize(self, outputs: Mapping[str, Any], chosen: list[str]) -> tuple[str, list[tuple[str, str]]]:
        named = (f"{name} ({outputs['probabilities'][self.schema.classes.index(name)]:.1%})" for name in chosen)
        return " · ".join(named) or "No label fits", [("labels", escaped(json.dumps(chosen, ensure_ascii=False)))]
