"""Semantic segmentation: a class for every pixel."""

from pipeline.tasks.segmentation.task import Segmentation

VARIANTS = (Segmentation,)
