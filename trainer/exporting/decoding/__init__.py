"""Reads PNG and JPEG files as prepare does, in stock TensorFlow ops, since TensorFlow Serving runs nothing of ours."""
