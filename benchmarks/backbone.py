"""How much of the machine's rate of matrix products a backbone reaches."""

import functools

import numpy as np

from benchmarks.trial import RATE, Rows, seconds_each
from pipeline.machines.capacity import processor_flags
from trainer.kernels.runtime import load_tensorflow

NAME, BATCH_SIZE, SIDE = "facebook/dinov2-small", 8, 224
BLOCKS, WIDTH, TOKENS, PATCH = 12, 384, 257, 14
# A block's four dense layers and its attention, then the patches' embedding. Only the products count.
FLOP = 2 * TOKENS * WIDTH * BLOCKS * (12 * WIDTH + 2 * TOKENS) + 2 * (TOKENS - 1) * WIDTH * 3 * PATCH**2
MATRIX_SIDE = 2048
GIGAFLOP = "GFLOP/s"


def rates(seconds: float) -> Rows:
    tf = load_tensorflow()
    import keras

    from trainer import backbones

    random, rows = np.random.default_rng(0), {}
    photos = tf.constant(random.random((BATCH_SIZE, SIDE, SIDE, 3), np.float32))
    for precision in ["float32", *(["bfloat16"] if {"avx512_bf16", "amx_bf16"} & processor_flags() else [])]:
        keras.mixed_precision.set_global_policy("float32" if precision == "float32" else f"mixed_{precision}")
        matrix = tf.cast(random.random((MATRIX_SIDE, MATRIX_SIDE)), precision)
        calls = (
            functools.partial(tf.function(backbones.load(NAME, photos.shape[1:]), autograph=False), photos),
            functools.partial(tf.function(tf.matmul, autograph=False), matrix, matrix),
        )
        batch, product = (seconds_each(lambda call=call: call().numpy(), seconds) for call in calls)  # type: ignore[misc]
        rate, most = BATCH_SIZE * FLOP / batch / 1e9, 2 * MATRIX_SIDE**3 / product / 1e9
        rows[precision] = {RATE: BATCH_SIZE / batch, GIGAFLOP: rate, f"one product's {GIGAFLOP}": most}
        rows[precision]["share (%)"] = 100 * rate / most
    return rows
