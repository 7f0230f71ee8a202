"""ONNX and LiteRT for every model, and ONNX with no TensorFlow."""

import tests.support.devices  # noqa: F401  # isort: skip

import json
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import shardline
from configs.errors import InputError
from pipeline.artifacts import exports
from tests.support import photos
from tests.support.commands import CHECKOUT, call, run_here, task
from tests.support.files import exif
from tests.support.pictures import encoded, picture
from tests.support.presets import ONE_PRESET_A_MODEL, shrunk
from tests.support.schemas import schema_for
from trainer.exporting.edge import litert, onnx_file
from trainer.learning.built_model import BuiltModel

ON_BACKBONES = (
    "facades_sharp",
    "masks",
    "masks_finetune",
    "photos",
    "photos_finetune",
    "anomaly",
    "regression",
    "detection",
    "detection_finetune",
)


def stirred(config):
    """An untrained model often answers alike to everything, which any file would match."""
    keras.utils.set_random_seed(0)
    built = BuiltModel(config, schema_for(config.data, classes=("a", "b", "c") * (config.data.kind != "pairs")))
    random, reach = np.random.default_rng(0), 0.6 if "convnet" in config.model.name else 0.1
    for variable in built.variables.values():
        variable.assign_add(random.uniform(-reach, reach, variable.shape).astype(variable.dtype.name))
    if config.model.name == "regression":  # Or its outputs would all be cut to one bound.
        built.model.networks["scale"].set(spread=np.ones(3), bounds=np.repeat([[-99], [99]], 3, axis=1))
    return built


def assert_alike(found, expected, tolerance):
    for name, value in expected.items():
        differences = np.abs(found[name].astype(float) - value.numpy())
        assert (differences.mean() if value.dtype.is_integer else differences.max()) < tolerance, name


@pytest.mark.slow
@pytest.mark.parametrize("preset", ONE_PRESET_A_MODEL)
def test_every_model_converts_and_agrees(preset):
    built = stirred(shrunk(preset))
    shape = built.schema.shapes[built.schema.input_field]
    inputs = np.random.default_rng(0).random((3, *shape), np.float32) * np.float32([0.3, 0.6, 1]).reshape(
        3, *[1] * len(shape)
    )
    expected = built.model.predict(tf.constant(inputs))
    expected = {
        n: tf.clip_by_value(x, 0, 1) if built.fields_of(expected)[n].kind == "picture" else x
        for n, x in expected.items()
    }
    assert any(np.ptp(value.numpy().astype(float), axis=0).max() > 2e-3 for value in expected.values())
    assert_alike(onnx_file.load(onnx_file.convert(built))(inputs), expected, 5e-4)
    if preset in ON_BACKBONES:  # test_edge.py has the others.
        first = {name: value[:1] for name, value in expected.items()}
        assert_alike(litert.load(litert.convert(built))(inputs[:1]), first, 5e-4)
        # Rounded weights reorder boxes whose scores are alike.
        calibration, first = (None, {"scores": first["scores"]}) if "boxes" in first else (inputs, first)
        assert_alike(litert.load(litert.convert(built, calibration, quantized=True))(inputs[:1]), first, 0.3)


@pytest.mark.slow
def test_the_docs_script_gives_the_librarys_answer_where_there_is_no_tensorflow(monkeypatch):
    run_here(monkeypatch)
    photos.class_folders("source", train=(12, 12, 12), val=(8, 8, 8))
    call("pipeline.run", *photos.small(), "--source=source", "--root=root", "--formats=onnx").succeeded()
    assert [row["name"] for row in exports.describe("root/serving/1")["formats"]] == ["saved_model", "onnx"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    (site,) = Path("bare").glob("lib/*/site-packages")
    installed = Path(np.__file__).parents[1]
    for path in (path for name in ("numpy*", "PIL", "pillow.libs", "onnxruntime") for path in installed.glob(name)):
        (site / path.name).symlink_to(path)
    assert subprocess.run(["bare/bin/python", "-I", "-c", "import tensorflow"], check=False).returncode

    manual = (CHECKOUT / "docs/export.md").read_text()
    (script,) = (block for block in re.findall(r"(?s)```python\n(.*?)```", manual) if "onnxruntime" in block)
    assert len(list(filter(None, script.splitlines()))) <= 10
    Path("photo.jpg").write_bytes(encoded(picture(3, 96, 144), "JPEG", exif=b"Exif\0\0" + exif(6)))
    words = ["bare/bin/python", "-I", "-c", script, "root/serving/1/edge/model.onnx", "photo.jpg"]
    name, probability = subprocess.run(words, check=True, capture_output=True, text=True).stdout.split()
    expected = shardline.load("root").predict("photo.jpg")
    assert name == expected["class_name"][0]
    assert float(probability) == pytest.approx(expected["probabilities"].max(), abs=0.01)


@pytest.mark.slow
@pytest.mark.xdist_group("convnet")
def test_a_users_model_is_exported_with_its_preprocessing_and_a_file_that_disagrees_is_not(tiny, monkeypatch):
    import onnx

    own = [f"--config={CHECKOUT}/docs/examples/denoiser.yaml", f"--source={tiny.folder}/classes", "--set=data.size=32"]
    task(*own, "--model_dir=run", "--train_steps=2", "--engine=strategy", "--mode=train").succeeded()
    with monkeypatch.context() as patch:
        real = onnx_file.load
        patch.setattr(onnx_file, "load", lambda content: lambda batch: real(content)(batch[..., ::-1].copy()))
        task("--model_dir=run", "--mode=export", "--formats=onnx").refused("onnx differs from the SavedModel")
    assert exports.latest("run/export") is None
    task("--model_dir=run", "--mode=export", "--formats=onnx").succeeded()
    model = onnx.load("run/export/1/edge/model.onnx")
    facts = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert facts["outputs"] == {"output": "picture"} and facts["preprocessing"]["height"] == 32
    sides = [side.dim_param or side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim]
    assert sides == ["batch", 32, 32, 3]


def test_an_op_that_onnx_lacks_is_named(monkeypatch):
    built = stirred(shrunk("mnist_autoencoder"))
    monkeypatch.setattr(built.model, "predict", lambda x: {"output": tf.image.resize(x, (9, 9), antialias=True)})
    with pytest.raises(InputError, match="ONNX has nothing for ScaleAndTranslate"):
        onnx_file.convert(built)
