"""Reads good and defective images, and scores and presents a detector's verdicts."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from configs.errors import InputError
from configs.schema import Config, Data
from pipeline.artifacts.evaluations import Curve, Doubt, Evaluation
from pipeline.artifacts.metric_text import Meaning, share
from pipeline.fields import Defects, Field, Image, Label
from pipeline.formats import geometry, images, masks
from pipeline.statistics import randomization
from pipeline.tasks.anomaly import names, settings, synthetic
from pipeline.tasks.anomaly.names import DEFECT, GOOD, SYNTHETIC
from pipeline.tasks.base import Annotations, Arrays, Baseline, Batches, Presentation, Suspect, Task
from pipeline.tasks.classification.metrics import cuts
from pipeline.tasks.segmentation import reading

FALSE_ALARM_RATE = 0.05
DEFECT_LOG_ODDS, LEAST_SUSPECT_SCORE = -6, 0.15  # The first is that of a good image at the median score.
MOST_POINTS, MOST_SHARP_VALUES = 200, 16


class Anomaly(Task):
    kind, job, truth, truth_type = "anomalies", "Finds defects in an image", "label", Label
    preset, layouts = "anomaly", ("table", "names", "good_folders")
    predicts_classes = has_one_class = learns_first_class = keeps_shape = finds_suspects = True
    operating_advice = "To catch more, at the cost of more false alarms, raise operating_point.false_alarm_rate."
    models = {"anomaly": settings.NearestPatches}
    metrics = {
        "auroc": share("How often a defective image scores above a good one. Chance is 0.5."),
        "recall": share("The share of defective images that are caught at the threshold."),
        "false_alarm_rate": Meaning(False, "The share of good images that are called anomalies.", 0, 1),
        "pixel_auroc": share("How often a defective pixel is hotter than a good one."),
        "aupro": share("How much of each defect is marked, small and large alike, at up to 30% false pixels."),
        "margin": Meaning(True, "How far a score is on the right side of the threshold, as a share of it.", -np.inf),
    }

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        mask = Defects((*data.height_width, 1), "uint8")
        return {"image": Image(data.image_shape, "uint8"), "mask": mask, "label": Label((), "int32")}

    def read_truth(
        self, content: bytes, name: str, image: images.Picture, legend: masks.Legend, config: Config
    ) -> tuple[bytes, Any]:
        mask = masks.read(content, name=name, max_megapixels=config.limits.max_megapixels)
        values = reading.turned(mask, name, image, config.data.mask_frame).values
        found, counts = np.unique(values, return_counts=True)
        colours = found[:, None] if mask.palette is None else mask.palette[found]
        if len(found) > 1 and (colours[counts.argmax()] == 255).all() and colours.any(axis=1).all():  # Drawn on white.
            is_defect = values != found[counts.argmax()]
        else:  # A soft edge is cut at half.
            is_defect = values > found[-1] / 2 * (len(found) > MOST_SHARP_VALUES and found[-1] < masks.COLOUR)
        aligned = geometry.resize(is_defect[..., None].astype(np.uint8), image.pixels.shape, "nearest")
        return self._stored(aligned), {"share": float(is_defect.mean()), "size": values.shape, "notes": mask.notes}

    def synthesize(self, image: np.ndarray, seed: int) -> tuple[np.ndarray, bytes]:
        damaged, mask = synthetic.damage(image, seed)
        return damaged, self._stored(mask[..., None].astype(np.uint8))

    def annotate(
        self, labels: Sequence[tuple[Any, ...]], facts: Sequence[Mapping[str, Any]], data: Data
    ) -> Annotations:
        """The good classes become class 0. An image among them whose mask marks something is a defect."""
        given, good = self.schema.classes, names.good_among(self.schema.classes, data)
        if not good or any(len(own) != 1 for own in labels):
            raise InputError(f"Every image needs one label, and some need `{GOOD}`. Check corrections.csv.")
        shares = [own.get("share", 0) for own in facts]
        kinds = [
            given[label] if given[label] not in good else DEFECT if 0 < marked < 1 else GOOD
            for (label,), marked in zip(labels, shares, strict=True)
        ]
        classes = (GOOD, *(sorted(set(kinds) - {GOOD}) or [SYNTHETIC]))
        strata = [(classes.index(kind),) for kind in kinds]
        values = [(label, bool(label and marked)) for (label,), marked in zip(strata, shares, strict=True)]
        count = sum(given[label] in good and kind != GOOD for (label,), kind in zip(labels, kinds, strict=True))
        notes = [f"{count:,} images have a mask that marks a defect, so they are not taken for good."] * bool(count)
        return Annotations(classes, strata, values, reading=f"good: {', '.join(sorted(good))}", notes=notes)

    def to_columns(self, stored: dict[str, list[Any]], values: Sequence[Any]) -> dict[str, list[Any]]:
        """`values` hold each example's label, and whether its own mask counts."""
        pairs = zip(stored["mask"], values, strict=True)
        own = [mask if has_mask else self._unmarked[label > 0] for mask, (label, has_mask) in pairs]
        return stored | {"mask": own, "label": [label for label, _ in values]}

    def fits_outputs(self) -> bool:
        return {"score", "is_anomaly"} <= self.outputs.keys()

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        return {"calling everything good": dict.fromkeys(("score", "is_anomaly", "heatmap"), np.zeros(()))}

    def keep(self, batch: Arrays) -> Arrays:
        kept = {name: batch[name] for name in ("label", "score", "is_anomaly")}
        is_small = "heatmap" in batch and not self.schema.holds_images  # A cell for each patch.
        return kept | ({"heatmap": batch["heatmap"]} if is_small else {})

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(randomization.ranks(kept["score"][:, None]), kept["label"][:, None] > 0)]

    def cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        prediction = "anomaly" if kept["is_anomaly"][row] else GOOD
        return {"truth": self.schema.classes[kept["label"][row]], "prediction": prediction}

    def output_cells(self, kept: Arrays, row: int) -> dict[str, Any]:
        return dict(self.plain_cells({name: kept[name][row] for name in ("score", "is_anomaly")}))

    def findings(self, kept: Arrays, groups: np.ndarray | None, config: Config) -> dict[str, Any]:
        is_bad, flags = kept["label"] > 0, kept["is_anomaly"]
        if is_bad.all() or not is_bad.any():
            return {}
        _, hits, taken = cuts(is_bad, kept["score"])
        points = np.stack([(taken - hits) / (~is_bad).sum(), hits / is_bad.sum()], axis=1)
        points, marked = (
            points[:: -(len(points) // MOST_POINTS + 1)][::-1],
            (flags[~is_bad].mean(), flags[is_bad].mean()),
        )
        return {"curves": [Curve(title="Defects caught", across="false alarms", points=points.tolist(), marked=marked)]}

    def doubts(self, evaluation: Evaluation, config: Config) -> Iterator[Doubt]:
        rate, found = config.operating_point.false_alarm_rate or FALSE_ALARM_RATE, evaluation.intervals
        if found.get("false_alarm_rate", (0, 1))[0] > rate:
            text = f"The false alarm rate is {evaluation.show('false_alarm_rate')}, where {rate:g} is asked for"
            yield Doubt(text=f"{text}. Train on good images like these", refuses=found["false_alarm_rate"][0] > 0.5)
        if (recall := evaluation.metrics.get("recall")) is None:
            return
        is_synthetic, caught = self.schema.classes[1:] == (SYNTHETIC,), evaluation.show("recall")
        if is_synthetic:
            yield Doubt(text="No real defect was tried: the score is on synthetic ones. Add a few real ones to know")
        if recall < 0.5:
            text = f"At its threshold the model catches only {caught} of the {'synthetic ' * is_synthetic}defects"
            hint = "Review the suspect good images, add more, or raise operating_point.false_alarm_rate"
            yield Doubt(text=f"{text}. {hint}", refuses=is_synthetic and recall <= rate)
        elif missed := [name for name in self.schema.classes if evaluation.metrics.get(f"recall/{name}") == 0]:
            yield Doubt(text=f"At its threshold the model catches none of {', '.join(missed)}")

    def suspects(self, kept: Arrays, groups: np.ndarray) -> Iterator[Suspect]:
        """Good images that the others do not explain. Good scores have an exponential tail, and a defect's is any."""
        rows = np.flatnonzero(kept["label"] == 0)
        median, high = np.quantile(scores := kept["score"][rows], (0.5, 0.8))
        chances = special.expit((scores - median) / (high - median + 1e-6) * np.log(2.5) + DEFECT_LOG_ODDS)
        for row, chance in zip(rows.tolist(), chances.tolist(), strict=True):
            if kept["is_anomaly"][row] or chance >= LEAST_SUSPECT_SCORE:
                yield Suspect(chance / 2, row, GOOD, DEFECT)  # The oddest may as well be good, and in other light.

    @property
    def compared_outputs(self) -> list[str]:
        return [name for name in self.outputs if name != "heatmap"]

    def present(self, outputs: Mapping[str, Any]) -> Presentation:
        limit = f", threshold {outputs['threshold']:.3g}" if "threshold" in outputs else ""
        headline = f"{'Anomaly' if outputs['is_anomaly'] else 'Good'} (score {outputs['score']:.3g}{limit})"
        others = {name: own for name, own in outputs.items() if name not in ("score", "threshold")}
        explained = frozenset({"score", "is_anomaly", "threshold"})
        return Presentation(headline, [], [self.plain_cells({"score": outputs["score"], **others})], explained)

    def present_example(self, row: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], str]:
        drawn, words = super().present_example(row)
        return {"image": drawn["image"]}, words  # A training image's mask is empty.

    @functools.cached_property
    def _unmarked(self) -> list[bytes]:
        """The masks of a good image, and of a defective one that has none."""
        return [self._stored(np.full((1, 1, 1), value, np.uint8)) for value in (0, masks.IGNORED)]

    def _stored(self, mask: np.ndarray) -> bytes:
        fitted = geometry.fit(mask, self.schema.shapes["mask"], "nearest", self.schema.fit)
        return fitted.tobytes() if self.schema.storage == "raw" else masks.encode(fitted)
