"""Charts, history, progress and TensorBoard."""
