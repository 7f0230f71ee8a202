"""From an input image to a target image."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from configs.schema import Data
from pipeline.artifacts.evaluations import Metrics
from pipeline.artifacts.metric_text import Meaning
from pipeline.fields import Field, Image
from pipeline.statistics import counts, sketches
from pipeline.tasks.base import IDENTITY, Annotations, Arrays, Baseline, Batches, Task
from pipeline.tasks.image_to_image import reading, settings

_NOT_INCEPTION = "It uses a frozen backbone's features, so it cannot be compared with published Inception figures."


class ImageOutput(Task):
    """Scores an output image against the example's last image: its target, or else its input."""

    job = "Outputs an image"

    @property
    def _pair(self) -> tuple[list[str], str]:
        name, field = list(self.schema.images.items())[-1]
        return self.outputs_like(Image, field.shape), name

    def fits_outputs(self) -> bool:
        return bool(self._pair[0])

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        outputs, truth = self._pair
        field = self.schema.fields[truth]
        mean = field.stretch(counts.mean_row(train_sample(), truth) / field.white)
        return {"the mean image": dict.fromkeys(outputs, mean)}

    def sketch(self, batch: Arrays) -> Arrays:
        outputs, truth = self._pair
        return {
            "predicted": sketches.of_images(self.predicted(batch, outputs[0])),
            "truth": sketches.of_images(batch[truth]),
        }

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(sketches["predicted"], sketches["truth"])]

    def deciding_metric(self, ranking_metric: str, own: Metrics, baseline: Metrics) -> str:
        """DINOv2 hardly sees blur or noise, so KID may tell neither side from the real images. Then l1 decides."""
        kid, other = own.get("kid"), baseline.get("kid")
        is_blind = kid is not None and other is not None and other <= kid <= 0
        return "l1" if ranking_metric == "kid" and is_blind and baseline.get("l1") is not None else ranking_metric


class ImageToImage(ImageOutput):
    kind, preset, truth, truth_type, converts_profiles = "pairs", "pairs_sharp", "target", Image, True
    layouts, record_key = ("two_folders", "marked_names", "tfrecords", "side_by_side"), "target/encoded"
    models = {"pix2pix": settings.Pix2Pix, "sharp": settings.Sharp}
    metrics = {
        "l1": Meaning(False, "The mean difference from the target, where black to white is 1. It rewards blur."),
        "psnr": Meaning(True, "Closeness to the target's pixels, in decibels. It rewards blur."),
        "ssim": Meaning(True, "Likeness to the target in local structure, where 1 is identical.", -1, 1),
        "swd": Meaning(False, "How far the textures are from the targets' textures. It punishes blur."),
        "kid": Meaning(False, f"How far the images are from looking like the targets. {_NOT_INCEPTION}", -math.inf),
        "fid": Meaning(False, f"As kid, but it reads too high on few examples. {_NOT_INCEPTION}"),
    }

    @classmethod
    def fields(cls, data: Data, class_count: int) -> dict[str, Field]:
        target = (*data.height_width, data.target_channels or data.channels)
        return {"input": Image(data.image_shape, "uint8"), "target": Image(target, "uint8")}

    arrange = staticmethod(reading.arrange)

    def annotate(
        self, labels: Sequence[tuple[int, ...]], facts: Sequence[Mapping[str, Any]], data: Data
    ) -> Annotations:
        return Annotations((), labels, labels, notes=reading.warnings(facts, data))

    def baselines(self, split: Batches, train_sample: Batches) -> dict[str, Baseline]:
        return super().baselines(split, train_sample) | {IDENTITY: dict.fromkeys(self._pair[0])}

    def sketch(self, batch: Arrays) -> Arrays:
        is_alike = batch["input"].shape == batch["target"].shape
        return super().sketch(batch) | ({"input": sketches.of_images(batch["input"])} if is_alike else {})

    def agreements(self, kept: Arrays, sketches: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
        """Passing the input on must not count as learning, so the change from it is tested too."""
        ((predicted, truth),) = found = super().agreements(kept, sketches)
        given = sketches.get("input")
        is_changed = given is not None and np.ptp(truth - given, axis=0).max() > 1e-3
        return [*found, (predicted - given, truth - given)] if is_changed else found


VARIANTS = (ImageToImage,)
