import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.artifacts import exports
from tests.support.commands import call, task
from tests.support.pictures import examples
from trainer.evaluating.loaded_export import loaded
from trainer.exporting.edge import formats

WITHOUT_TENSORFLOW = """
import json, sys
sys.modules["tensorflow"] = None
import numpy as np, tvm
from tvm import relax
folder, example = sys.argv[1], np.load("example.npy")
names = json.load(open(f"{folder}/outputs.json"))
machine = relax.VirtualMachine(tvm.runtime.load_module(f"{folder}/model.so"), tvm.cpu())
result = machine["main"](tvm.runtime.tensor(example))
np.savez("result.npz", **{name: x.numpy() for name, x in zip(names, result if len(names) > 1 else [result])})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("pix2pix", marks=[pytest.mark.xdist_group("pix2pix"), pytest.mark.full]),
        pytest.param("autoencoder", marks=[pytest.mark.xdist_group("autoencoder"), pytest.mark.full]),
        pytest.param("fast_convnet", marks=pytest.mark.xdist_group("fast_convnet")),
    ],
)
def test_every_format_matches_the_saved_model(tiny, kind):
    from ai_edge_litert.interpreter import Interpreter

    shutil.copytree(tiny.finished(kind), "run", ignore=shutil.ignore_patterns("export"))
    text = (
        task("--model_dir=run", "--mode=export", "--formats=saved_model,tflite,tvm", "--set=gate.tolerance=0.2")
        .succeeded()
        .text
    )
    rows = {row["name"]: row for row in exports.describe("run/export/1")["formats"]}
    assert list(rows) == ["saved_model", "tflite", "tflite int8", "tvm"]
    assert "largest difference" in text
    assert rows["tflite int8"]["metric"] == pytest.approx(rows["tflite"]["metric"], rel=0.2)
    edge = Path("run/export/1/edge").absolute()
    needs = json.loads((edge / "tvm/cpu.json").read_text())
    assert f"level {needs['cpu']}" in text
    assert (needs["cpu"], needs["flags"]) == ("generic", [])
    int8 = Interpreter(str(edge / "model_int8.tflite"))
    assert np.int8 in {tensor["dtype"] for tensor in int8.get_tensor_details()}
    for name, word in {"kernels.cu": "__global__", "kernels.cl": "__kernel", "kernels.metal": "kernel void"}.items():
        assert word in (edge / "tvm" / name).read_text()

    with loaded(str(edge.parent)) as saved:
        stored = next(iter(examples("train", tiny.data(kind)).values()))[saved.schema.input_field][None]
        expected = saved.serve(stored)
    example = (stored / (255 if stored.ndim == 4 else 1)).astype(np.float32)
    np.save("example.npy", example)
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_TENSORFLOW, edge / "tvm"], check=True)
    assert set(json.loads((edge / "tvm/outputs.json").read_text())) <= expected.keys()
    for outputs in (
        np.load("result.npz"),
        Interpreter(str(edge / "model.tflite")).get_signature_runner()(input=example),
    ):
        for name, value in outputs.items():
            is_picture = value.ndim == 4
            np.testing.assert_allclose(
                value.clip(0, 1) * 255 if is_picture else value, expected[name], atol=0.51 if is_picture else 1e-4
            )


@pytest.mark.parametrize("name", ["onnx", "tflite", "tvm"])
def test_a_missing_extra_is_named_before_any_work(name, monkeypatch, tmp_path):
    monkeypatch.setitem(exports.FORMAT_MODULES, name, ("a_module_that_is_not_installed",))
    call("pipeline.run", f"--formats=saved_model,{name}").refused(f"pip install '.[{name}]'")
    call("pipeline.run", "--formats=coreml").refused("'saved_model', 'onnx', 'tflite' or 'tvm'")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.xdist_group("fast_convnet")
@pytest.mark.parametrize(("scores", "shipped"), [([0.9, 0.1, 0.89], "weights"), ([0.9, 0.1, 0.8], None)])
def test_an_int8_file_ships_only_within_the_gates_tolerance(tiny, monkeypatch, scores, shipped):
    figures = iter(scores)  # Of the float file, then with int8 activations, then with int8 weights alone.
    monkeypatch.setattr(formats, "tally", lambda *_: [SimpleNamespace(metrics={"accuracy": next(figures)})])
    shutil.copytree(tiny.finished("fast_convnet"), "run", ignore=shutil.ignore_patterns("export"))
    said = task("--model_dir=run", "--mode=export", "--formats=tflite").succeeded().text
    assert exports.describe("run/export/1")["formats"][-1].get("quantized") == shipped
    assert Path("run/export/1/edge/model_int8.tflite").exists() == bool(shipped) != ("is left out" in said)
