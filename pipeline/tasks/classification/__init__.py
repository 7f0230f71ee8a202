"""One label an image, or several."""

from pipeline.tasks.classification.variants import MultiLabel, SingleLabel

VARIANTS = (SingleLabel, MultiLabel)
