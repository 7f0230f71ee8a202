"""Finds defects, having learned from good images alone."""

from pipeline.tasks.anomaly.task import Anomaly

VARIANTS = (Anomaly,)
