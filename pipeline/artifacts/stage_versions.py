"""Each stage's own version, which is part of its cache key."""

# Raise one when the same inputs should give that stage another result. The package's version plays no part.
STAGE_VERSIONS = {"train": 1, "evaluate": 5, "export": 3, "gate": 5}
