"""What the variants of classification share. All of it works on flags, [example, class]."""

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from configs.schema import Config
from pipeline.artifacts.evaluations import Calibration, ClassScore, ConfidenceBin, ConfusedPair
from pipeline.artifacts.metric_text import Meaning, share
from pipeline.fields import Flag, Image, Labels, Numbers, by_class
from pipeline.formats.cells import escaped
from pipeline.schema import Schema
from pipeline.statistics import counts, intervals
from pipeline.tasks.base import Arrays, Bar, Baseline, Batches, Presentation, Suspect, Task
from pipeline.tasks.classification import operating_point, settings, suspects

MOST_PAIRS, CONFIDENCE_BINS, SHOWN_CLASSES = 10, 10, 10


class Classification(Task):
    kind, preset, predicts_classes, finds_suspects = "classes", "photos", True, True
    layouts, record_key = ("class_folders", "table", "names", "tfrecords", "arrays", "unlabelled"), "image/class/label"
    operating_advice = (
        "To miss fewer of a class, set operating_point.least_recall. "
        "To have doubtful images answered “unsure”, set operating_point.least_precision."
    )
    models = {
        "convnet": settings.ConvNet,
        "fast_convnet": settings.FastConvNet,
        "photos": settings.Photos,
        "photos_finetune": settings.PhotosFinetune,
    }
    metrics = {
        "accuracy": Meaning(True, "The share of examples that got the right class.", 0, 1, is_rate=True),
        "balanced_accuracy": share("Accuracy with every class counting alike, however rare."),
        "macro_f1": share("The balance of precision and recall, with every class counting alike."),
        "micro_f1": share("The balance of precision and recall over all labels together."),
        "mean_average_precision": share("How well examples with a label rank above the rest, averaged over labels."),
        "average_precision": share("How well examples with this label rank above those without."),
        "log_loss": Meaning(False, "The cross-entropy of the predictions. Confident mistakes cost the most."),
    }

    def flags(self, batch: Arrays) -> np.ndarray:
        """The ground truth."""
        raise NotImplementedError

    def choose(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The predicted classes."""
        raise NotImplementedError

    def spell(self, flags: np.ndarray) -> str:
        raise NotImplementedError

    def claims(self, kept: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """[example, claim]: the probabilities that the model stands by, and whether each came true."""
        raise NotImplementedError

    def summarize(self, outputs: Mapping[str, Any], chosen: list[str]) -> tuple[str, list[tuple[str, str]]]:
        """One input's headline, and its first cells in predictions.csv."""
        raise NotImplementedError

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(probabilities, np.finfo(np.float32).tiny)))

    def doubt(self, logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability that each example's label is wrong, and the flags to suggest."""
        raise NotImplementedError

    @property
    def scores(self) -> list[str]:
        """The outputs with a number for each class."""
        return self.outputs_like(Numbers, (len(self.schema.classes),))

    @property
    def has_probabilities(self) -> bool:
        """A user's classifier may call its scores something else. Then it gets a baseline, and no more."""
        return "probabilities" in self.scores

    def fits_outputs(self) -> bool:
        return self.has_probabilities or bool(self.scores and not self.outputs_like(Image))

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        """Classes are counted in the split itself, so that no constant prediction can beat the baseline."""
        shares = self.shares(split)
        chosen = dict.fromkeys(self.outputs_like(Labels), np.arange(len(shares)) == shares.argmax())
        return {"the majority class": dict.fromkeys(self.scores, shares) | chosen}

    def shares(self, split: Batches) -> np.ndarray:
        return counts.mean_row(({"flags": self.flags(batch)} for batch in split()), "flags")

    def keep(self, batch: Arrays) -> Arrays:
        if not self.has_probabilities:
            return {}
        kept = {name: batch[name] for name in ("probabilities", *self.outputs_like(Flag)) if name in batch}
        return kept | {"truth": self.flags(batch), "chosen": self.choose(batch)}

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return {"truth": self.spell(kept["truth"][row]), "prediction": self.spell(kept["chosen"][row])} if kept else {}

    def output_cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        if not kept:
            return {}
        cells = dict(zip(self._probability_columns, kept["probabilities"][row], strict=True))
        return cells | dict(self.plain_cells({name: kept[name][row] for name in self.outputs_like(Flag)}))

    @functools.cached_property
    def _probability_columns(self) -> list[str]:
        return [f"p({escaped(name)})" for name in self.schema.classes]

    def missed_classes(self, kept: Arrays) -> dict[str, int]:
        if not kept:
            return {}
        rows = zip(self.schema.classes, kept["truth"].sum(0), (kept["truth"] & kept["chosen"]).any(0), strict=True)
        return {name: int(count) for name, count, is_found in rows if count and not is_found}

    def findings(self, kept: Arrays, groups: np.ndarray | None, config: Config) -> dict[str, Any]:
        if not kept:
            return {}
        columns = zip(self.schema.classes, kept["truth"].T, kept["chosen"].T, strict=True)
        scores = [_class_score(*column, groups) for column in columns]
        point, calibration = (config.operating_point, self.schema.classes), _calibration(*self.claims(kept))
        return {
            "classes": scores,
            "confused": self._confused(kept),
            "calibration": calibration,
            "targets": list(
                operating_point.targets(kept, np.arange(len(kept["truth"])) if groups is None else groups, *point)
            ),
            "curves": list(operating_point.curves(kept, *point)) if calibration else [],
        }

    def translate(self, outputs: Arrays, stored: Arrays, theirs: Schema) -> Arrays:
        found = super().translate(outputs, stored, theirs)
        if self.has_probabilities:
            found["probabilities"] = by_class(outputs["probabilities"], theirs.classes, self.schema.classes)
        return found

    def suspects(self, kept: Arrays, groups: np.ndarray) -> Iterator[Suspect]:
        logits, truth, cases = suspects.by_group(self.logits(kept["probabilities"]), kept["truth"], groups)
        scores, suggested = self.doubt(logits, truth)
        for row in np.flatnonzero(scores[cases] >= suspects.least_listed(scores)).tolist():
            yield Suspect(
                float(scores[cases[row]]), row, self.spell(truth[cases[row]]), self.spell(suggested[cases[row]])
            )

    def served_outputs(self, predictions: dict[str, Any], tf: Any) -> dict[str, Any]:
        if not self.has_probabilities:
            return {}
        return {"classes": tf.tile([list(self.schema.classes)], (tf.shape(predictions["probabilities"])[0], 1))}

    def to_python(self, name: str, value: Any) -> Any:
        """`classes` holds the same strings in every row, and not a copy of each."""
        is_all = name == "classes" and self.has_probabilities
        return list(self.schema.classes) if is_all else super().to_python(name, value)

    def present(self, outputs: Mapping[str, Any]) -> Presentation:
        """The likeliest classes, after any that are chosen."""
        if not self.has_probabilities:
            return super().present(outputs)
        classes, probabilities = self.schema.classes, outputs["probabilities"].tolist()
        flags = self.choose({name: np.array([value]) for name, value in outputs.items()})[0]
        headline, cells = self.summarize(outputs, [classes[label] for label in np.flatnonzero(flags)])
        shown = np.lexsort((-outputs["probabilities"], ~flags))[: max(SHOWN_CLASSES, flags.sum())]
        marks = [[] if self.has_one_class else ["chosen" * bool(flags[label])] for label in shown]
        bars = [
            Bar([classes[label], f"{probabilities[label]:.1%}", *mark], probabilities[label])
            for label, mark in zip(shown, marks, strict=True)
        ]
        explained = {"class_name", "class_names", "classes", "label", "probabilities"}
        explained |= {*self.outputs_like(self.truth_type), *self.outputs_like(Labels)}
        cells += zip(self._probability_columns, (f"{value:.6f}" for value in probabilities), strict=True)
        cells += self.plain_cells({name: value for name, value in outputs.items() if name not in explained})
        if outputs.get(operating_point.UNSURE):
            headline = f"Unsure; perhaps {headline}"
        if outputs.get("unfamiliar"):
            headline = f"Unfamiliar: this is unlike the training images, so don't rely on “{headline}”"
        return Presentation(headline, bars, [cells], frozenset({*explained, *self.outputs_like(Flag)}))

    def _confused(self, kept: Arrays) -> list[ConfusedPair]:
        """A pair is a class that was missed, and one that was wrongly given to the same example."""
        truth, chosen, classes = kept["truth"], kept["chosen"], self.schema.classes
        pairs = collections.Counter(
            (missed, added)
            for row in np.flatnonzero((truth != chosen).any(axis=1))
            for missed in np.flatnonzero(truth[row] & ~chosen[row])
            for added in np.flatnonzero(chosen[row] & ~truth[row])
        )
        commonest = sorted(pairs.items(), key=lambda item: (-item[1], item[0]))[:MOST_PAIRS]
        return [ConfusedPair(truth=classes[a], prediction=classes[b], examples=count) for (a, b), count in commonest]


def _class_score(name: str, is_true: np.ndarray, is_chosen: np.ndarray, groups: np.ndarray | None) -> ClassScore:
    shares: dict[str, float | None] = {"precision": None, "recall": None}
    found = {}
    for metric, rows in (("precision", is_chosen), ("recall", is_true)):
        hits = (is_true & is_chosen)[rows]
        if interval := intervals.of_mean(hits, None if groups is None else groups[rows]):
            shares[metric], found[metric] = float(hits.mean()), interval
    return ClassScore(name=name, metrics=shares, intervals=found, examples=is_true.sum(), predicted=is_chosen.sum())


def _calibration(claimed: np.ndarray, came_true: np.ndarray) -> Calibration | None:
    if not ((claimed >= 0) & (claimed <= 1)).all():  # They are no probabilities.
        return None
    places = np.minimum((claimed.ravel() * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    sizes, claims, truths = (np.bincount(places, own.ravel()) for own in (np.ones(len(places)), claimed, came_true))
    bins = [
        ConfidenceBin(examples=int(size), confidence=claim / size, accuracy=truth / size)
        for size, claim, truth in zip(sizes, claims, truths, strict=True)
        if size
    ]
    return Calibration(error=np.abs(claims - truths).sum() / len(places), bins=bins)
