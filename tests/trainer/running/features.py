"""What the tests of the step's optional parts share."""

EVERY_FEATURE = [
    "--set=schedule={warmup_share: 0.2, shape: cosine}",
    "--set=train={accumulate: 2, clip_norm: 0.05, average_decay: 0.6}",
]
UNCOMPILED = "--set=runtime.xla=false"  # Compiling takes most of a tiny run's time.
