"""Signatures, the SavedModel and its check, and the edge formats."""
