"""Object detection: a box and a class for each object."""

from pipeline.tasks.detection.task import Detection

VARIANTS = (Detection,)
