"""Measures of pictures and predictions that several models share."""
