"""Sources, the dataset format, storage and the chain of stages. Nothing here imports TensorFlow."""

import configs  # noqa: F401  # Its aliases keep released module paths importable.
