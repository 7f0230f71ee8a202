"""A model on a split, from a checkpoint or from an export."""
