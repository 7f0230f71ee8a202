"""The order of examples, and the streams and batches that bring them to a model."""
