"""Predicts numbers."""

from pipeline.tasks.regression.table import TableRegression
from pipeline.tasks.regression.task import Regression

VARIANTS = (Regression, TableRegression)
