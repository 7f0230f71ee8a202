"""Models, their input, the two engines, checkpoints, evaluation and export."""
