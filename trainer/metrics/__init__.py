"""Measures of images and predictions that several models share."""
