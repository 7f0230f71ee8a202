"""TVM brings its own LLVM, so the comparison runs in a process with no TensorFlow."""

import subprocess
import sys

import pytest

COMPARISON = """
import numpy as np, tvm
from tvm import relax
from trainer.exporting.edge import tvm_schedule

random, builder = np.random.default_rng(0), relax.BlockBuilder()
pixels = random.normal(size=(1, 9, 7, 3)).astype("float32")
def weights(*shape):
    return relax.const(random.normal(size=shape).astype("float32"))
given, plain = relax.Var("given", relax.const(pixels).ty), {"data_layout": "NHWC", "kernel_layout": "HWIO"}
turned, nn = {"data_layout": "NHWC", "kernel_layout": "IOHW"}, relax.op.nn
with builder.function("main", [given]):
    with builder.dataflow():
        outputs = [
            nn.conv2d(given, weights(3, 3, 3, 21), padding=1, **plain),
            nn.conv2d(given, weights(4, 2, 3, 5), strides=(2, 3), padding=(0, 1, 2, 0), **plain),
            nn.conv2d(given, weights(9, 7, 3, 1100), **plain),
            nn.conv2d(given, weights(3, 3, 3, 4), dilation=2, **plain),
            nn.conv2d_transpose(given, weights(3, 5, 4, 4), strides=2, padding=1, **turned),
            nn.conv2d_transpose(given, weights(3, 2, 3, 4), strides=(3, 2), padding=(0, 1, 1, 0), **turned),
            nn.conv2d_transpose(given, weights(3, 2, 3, 3), strides=2, **turned),
            relax.op.matmul(given, weights(3, 11)),
            relax.op.mean(given, (1, 2)),
        ]
        result = builder.emit_output(relax.Tuple([builder.emit(output) for output in outputs]))
    builder.emit_func_output(result)

def run(module):
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return [output.numpy() for output in machine["main"](tvm.runtime.tensor(pixels))]

with tvm.target.Target("llvm"):
    ours = tvm_schedule.scheduled(builder.get(), 8)
assert ours.script().count(f'"{tvm_schedule.PRODUCT}_update"') == 6
for found, expected in zip(run(ours), run(tvm_schedule.channels_first_where_needed(builder.get())), strict=True):
    np.testing.assert_allclose(found, expected, atol=1e-4)
"""


@pytest.mark.slow
def test_every_form_gives_what_tvms_own_kernels_give():
    subprocess.run([sys.executable, "-c", COMPARISON], check=True)
