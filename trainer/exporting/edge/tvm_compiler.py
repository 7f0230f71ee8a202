"""Compiles a LiteRT file with Apache TVM, in a process of its own, since it and TensorFlow each bring an LLVM.

python -m trainer.exporting.edge.tvm_compiler MODEL_FILE FOLDER INPUTS_FILE RESULTS_FILE CPU
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tflite
import tvm
from tvm import relax
from tvm.relax.frontend.tflite import from_tflite
from tvm.s_tir import dlight

from pipeline.machines.capacity import processor_flags
from trainer.exporting.edge import tvm_schedule
from trainer.exporting.edge.latency import median_milliseconds

LIBRARY, NEEDS = "model.so", "cpu.json"
NEEDS_VERSION = 1
GPU_TARGETS = {
    "kernels.cu": {"kind": "cuda", "arch": "sm_75"},
    "kernels.cl": {"kind": "opencl"},
    "kernels.metal": {"kind": "metal"},
}


class Processor(NamedTuple):
    name: str
    lanes: int
    flags: tuple[str, ...]


# Standard levels and not this very processor, so that the library also runs on its like from another maker.
_AVX2 = ("avx2", "bmi1", "bmi2", "f16c", "fma", "movbe")
PROCESSORS = (
    Processor("x86-64-v4", 16, (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")),
    Processor("x86-64-v3", 8, _AVX2),
    Processor("generic", 4, ()),
)


def _processor(wanted: str) -> Processor:
    """`wanted` is a value of export.tvm_cpu. The library is checked by running it, so this machine must have it."""
    usable = [processor for processor in PROCESSORS if processor_flags().issuperset(processor.flags)]
    found = next((processor for processor in usable if wanted in ("host", processor.name)), None)
    return found or sys.exit(f"this CPU is below {wanted}, so the library could not be checked; lower export.tvm_cpu")


def compile_model(content: bytes, folder: Path, cpu: str) -> list[str]:
    """Writes the library and the kernels' source, and returns the outputs' names in the library's order."""
    model = tflite.Model.GetRootAsModel(content, 0)
    module = relax.transform.DecomposeOpsForInference()(from_tflite(model))
    processor = _processor(cpu)
    with tvm.target.Target({"kind": "llvm", "mcpu": processor.name}) as target:
        tvm.compile(tvm_schedule.scheduled(module, processor.lanes), target).export_library(str(folder / LIBRARY))
    needs = {"system": tvm.target.codegen.llvm_get_system_triple(), "cpu": processor.name, "flags": processor.flags}
    (folder / NEEDS).write_text(json.dumps({"format_version": NEEDS_VERSION, **needs}))
    fused = relax.get_pipeline("zero")(tvm_schedule.channels_first_where_needed(module))
    for name, settings in GPU_TARGETS.items():
        (folder / name).write_text(_kernel_source(fused, tvm.target.Target(settings, host="llvm")))
    signature = model.SignatureDefs(0)
    outputs = map(signature.Outputs, range(signature.OutputsLength()))
    names = {output.TensorIndex(): output.Name().decode() for output in outputs}
    return [names[index] for index in model.Subgraphs(0).OutputsAsNumpy()]


def _kernel_source(module: Any, target: Any) -> str:
    with target:
        # Without the Matmul rule, whose tensorization crashes the process for Metal.
        scheduled = dlight.ApplyDefaultSchedule(dlight.gpu.GeneralReduction(), dlight.gpu.Fallback())(module)
    kernels = {
        name: function for name, function in scheduled.functions_items() if not isinstance(function, relax.Function)
    }
    named = {name: function.with_attr("global_symbol", name.name_hint) for name, function in kernels.items()}
    return str(tvm.tirx.build(tvm.IRModule(named), target).imports[0].inspect_source())


def main(model_file: str, folder: str, inputs_file: str, results_file: str, cpu: str) -> None:
    names = compile_model(Path(model_file).read_bytes(), Path(folder), cpu)
    Path(folder, "outputs.json").write_text(json.dumps(names))
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(Path(folder, LIBRARY))), tvm.cpu())

    def run(example: np.ndarray) -> list[np.ndarray]:
        result = machine["main"](tvm.runtime.tensor(example))
        return [tensor.numpy() for tensor in (result if len(names) > 1 else [result])]

    inputs = np.load(inputs_file)
    columns = map(np.concatenate, zip(*(run(example[None]) for example in inputs), strict=True))
    outputs = {f"output/{name}": column for name, column in zip(names, columns, strict=True)}
    np.savez(results_file, milliseconds=median_milliseconds(lambda: run(inputs[:1])), **outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
