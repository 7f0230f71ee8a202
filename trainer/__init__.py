"""Models, their input, the two engines, checkpoints, evaluation and export."""

import configs  # noqa: F401  # Its aliases keep released module paths importable.
