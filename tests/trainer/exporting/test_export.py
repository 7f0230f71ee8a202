"""Evaluation, the SavedModel and prediction, for every kind of model."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from configs.loader import load_config
from pipeline.formats import geometry, images
from tests.support.commands import CHECKOUT, snapshot, task
from tests.support.pictures import encoded, examples, picture, write
from tests.support.schemas import schema_for
from tests.support.tiny import KINDS, STEPS, state
from trainer.learning.built_model import BuiltModel


def metrics(model_dir):
    return json.loads(Path(model_dir, "metrics.json").read_text())


def signatures(model_dir):
    loaded = tf.saved_model.load(f"{model_dir}/export/1")
    return lambda name, **inputs: {k: v.numpy() for k, v in loaded.signatures[name](**inputs).items()}


def stacked(tiny, kind, field):
    return np.stack([example[field] for example in examples("val", tiny.data(kind)).values()])


@pytest.mark.parametrize("kind", KINDS)
def test_every_model_logs_its_losses_and_images_for_tensorboard(tiny, kind):
    model_dir = tiny.exported(kind)
    board = EventAccumulator(str(model_dir / "tensorboard")).Reload()
    logged = json.loads((model_dir / "history.json").read_text())["losses"][-1]
    for name, value in logged["values"].items():
        last = board.Scalars(f"loss/{name}")[-1]
        assert (last.step, last.value) == (STEPS, pytest.approx(value))
    assert board.Scalars("speed/examples_per_second")[-1].value > 0
    pictures = {f"val/{path.stem}" for path in (model_dir / "pictures").iterdir()} - {"val/loss"}
    assert set(board.Tags()["tensors"]) >= pictures
    assert bool(pictures) == (kind != "times_table")


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_every_pair_counts_once_at_any_batch_size(tiny):
    shutil.copytree(tiny.exported("pix2pix"), "run")
    usual = metrics("run")["metrics"]
    outputs = signatures("run")("serving_default", image=stacked(tiny, "pix2pix", "input"))["output"]
    assert outputs.dtype == np.uint8
    assert usual["l1"] == pytest.approx(
        np.abs(outputs / 255 - stacked(tiny, "pix2pix", "target") / 255).mean(), abs=1e-4
    )
    for size in (1, 100):
        task("--model_dir=run", "--mode=eval", f"--batch_size={size}").succeeded()
        assert metrics("run")["metrics"] == pytest.approx(usual, rel=1e-4)
    task("--model_dir=run", "--mode=eval", "--split=test").refused("no test split")


ALONE = """
import sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
png = model.signatures["encoded"](image_bytes=tf.constant([open("in.png", "rb").read()]))["output_bytes"][0]
open("out.png", "wb").write(png.numpy())
assert "trainer" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_the_export_loads_with_tensorflow_alone_and_its_signatures_agree(tiny):
    write(".", {"in.png": picture(0)})
    command = [sys.executable, "-I", "-c", ALONE, tiny.exported("pix2pix") / "export/1"]
    as_on_intel = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
    alone = subprocess.run(command, env=as_on_intel, capture_output=True, text=True, check=False)
    assert alone.returncode == 0, alone.stderr
    assert "remapper failed" not in alone.stderr
    serve = signatures(tiny.exported("pix2pix"))
    expected = serve("serving_default", image=picture(0)[None])["output"][0]
    np.testing.assert_allclose(np.asarray(Image.open("out.png")), expected, atol=1)
    files = [encoded(picture(0), "JPEG", quality=100, subsampling=0), encoded(picture(1, 20, 50)[..., 0])]
    jpeg, grey = (
        Image.open(io.BytesIO(png)) for png in serve("encoded", image_bytes=tf.constant(files))["output_bytes"]
    )
    np.testing.assert_allclose(np.asarray(jpeg), expected, atol=4)
    assert grey.size == (50, 20)


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_predict_keeps_names_and_sizes_and_needs_no_dataset(tiny):
    shutil.copytree(tiny.exported("pix2pix"), "my run [1]")
    files = {
        "a.png": picture(0),
        "sub/b é.jpg": encoded(picture(1, 50, 70), "JPEG"),
        "c.webp": encoded(picture(2, 9, 5), "WEBP"),
    }
    write("in", files | {".DS_Store": b"x"})
    flags = ["--model_dir=my run [1]", "--data_dir=gone", "--mode=predict", "--input=in"]
    task(*flags, "--output_dir=out").succeeded()
    assert sorted(snapshot("out")) == sorted(files)
    for name in files:
        assert Image.open(f"out/{name}").size == Image.open(f"in/{name}").size
    expected = signatures(tiny.exported("pix2pix"))("serving_default", image=picture(0)[None])["output"][0]
    np.testing.assert_allclose(np.asarray(Image.open("out/a.png")), expected, atol=1)
    task(*flags, "--output_dir=in").refused("would overwrite")
    write("in", {"cut.png": b""})
    task(*flags, "--output_dir=again").refused("Predicted 3 of 4", "cut.png: the file is empty")


@pytest.mark.slow
def test_sixteen_bit_grey_stays_so_through_training_export_and_prediction(tiny):
    ramp = (np.arange(32 * 32, dtype=np.uint16) * 61).reshape(32, 32)
    write("deep", {f"train/{side}/{n}.png": bytes(imagecodecs.png_encode(ramp + n)) for side in "AB" for n in range(3)})
    flags = ["--source=deep", "--set=data.channels=1", "--model_dir=run", "--train_steps=2"]
    task(f"--config={tiny.config('pix2pix')}", *flags).succeeded()
    task("--model_dir=run", "--mode=predict", "--input=deep/train/A/0.png", "--output_dir=out").succeeded()
    result = images.decode(Path("out/0.png").read_bytes(), name="", max_megapixels=1)
    assert (result.dtype, result.shape) == (np.uint16, (32, 32, 1))
    assert len(np.unique(result)) > 256
    serve = signatures("run")
    np.testing.assert_array_equal(serve("serving_default", image=ramp[None, ..., None])["output"][0], result)
    png = serve("encoded", image_bytes=tf.constant([Path("deep/train/A/0.png").read_bytes()]))["output_bytes"][0]
    np.testing.assert_allclose(imagecodecs.png_decode(png), result[..., 0], atol=2)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "convnet" in kind.values[0]])
def test_a_classifier_names_its_classes_and_predicts_a_csv(tiny, kind):
    model_dir = tiny.exported(kind)
    served = signatures(model_dir)("serving_default", image=stacked(tiny, kind, "image"))
    is_right = served["probabilities"].argmax(axis=1) == stacked(tiny, kind, "label")
    assert metrics(model_dir)["metrics"]["accuracy"] == pytest.approx(is_right.mean())
    assert metrics(model_dir)["metrics"]["accuracy/red"] == pytest.approx(is_right[14:].mean())
    assert [name.decode() for name in served["classes"][0]] == ["=cold", "grün", "red"]
    task(
        f"--model_dir={model_dir}", "--mode=predict", f"--input={tiny.folder}/classes/val", "--output_dir=out"
    ).succeeded()
    rows = list(csv.DictReader(Path("out/predictions.csv").read_text().splitlines()))
    assert rows[0]["file"] == "'=cold/0.png"  # Text, not a formula.
    assert [row["class"].lstrip("'").encode() for row in rows] == list(served["class_name"])
    np.testing.assert_allclose([float(row["p(red)"]) for row in rows], served["probabilities"][:, 2], atol=1e-5)


@pytest.mark.slow
@pytest.mark.xdist_group("autoencoder")
def test_the_autoencoder_encodes_decodes_and_is_compared_with_pca(tiny):
    serve, pixels = signatures(tiny.exported("autoencoder")), stacked(tiny, "autoencoder", "image")
    code = serve("encode", image=pixels)["code"]
    assert code.shape == (21, 2)
    np.testing.assert_array_equal(
        serve("decode", code=code)["output"], serve("serving_default", image=pixels)["output"]
    )
    train = np.stack([e["image"].ravel() / 255 for e in examples("train", tiny.data("autoencoder")).values()])
    directions = np.linalg.svd(train - train.mean(axis=0), full_matrices=False)[2][:2]
    centred = pixels.reshape(21, -1) / 255 - train.mean(axis=0)
    expected = np.square(centred - centred @ directions.T @ directions).mean()
    assert metrics(tiny.exported("autoencoder"))["metrics"]["pca_mse"] == pytest.approx(expected, rel=1e-3)


def test_the_cifar10_cnn_has_its_stated_size():
    config = load_config("cifar10_cnn")
    built = BuiltModel(config, schema_for(config.data, classes="0123456789"))
    assert sum(value.size for value in built.values().values()) == 2_508_466


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_the_export_leaves_the_discriminator_behind(tiny):
    model_dir = tiny.exported("pix2pix")
    stored = tf.train.list_variables(str(model_dir / "export/1/variables/variables"))
    generator = [value.size for key, value in state(model_dir).items() if key.startswith("weights/generator/")]
    assert sum(np.prod(shape) for _, shape in stored if shape) == sum(generator)


@pytest.mark.slow
@pytest.mark.xdist_group("convnet")
def test_the_export_warns_of_floats_that_tensorflow_has_cut_to_black(tiny, capfd):
    serve = signatures(tiny.exported("convnet"))
    serve("serving_default", image=picture(0)[None])
    assert "floats from 0 to 1" not in capfd.readouterr().err
    serve("serving_default", image=picture(0)[None] / np.float32(255))
    assert "floats from 0 to 1" in capfd.readouterr().err


HANDS_BACK = """
import keras, tensorflow as tf
from trainer.model import Model

class HandsBack(Model):
    output_kinds = {"reddish": "mask", "grid": "numbers"}

    def build(self):
        return {"scale": keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])}

    def losses(self, batch):
        return {"loss": tf.reduce_mean(self.networks["scale"](tf.ones((1, 1))))}

    def predict(self, inputs):
        return {"output": inputs, "reddish": tf.cast(inputs[..., :1] > 0.5, tf.int32), "grid": 7 * inputs[:, :2, :2]}

    def metrics(self, batch, predictions):
        return {"red": tf.reduce_mean(predictions["output"], (1, 2, 3))}
"""


def hands_back(tiny, *flags):
    Path("own.py").write_text(HANDS_BACK)
    Path("own.yaml").write_text("{data: {size: 16, interpolation: nearest}, model: {name: 'own.py:HandsBack'}}")
    return task("--config=own.yaml", f"--source={tiny.folder}/pairs", "--model_dir=run", "--train_steps=1", *flags)


def test_the_export_resizes_as_prepare_did_and_treats_each_output_by_its_kind(tiny):
    hands_back(tiny).succeeded()
    pixels, serve = picture(0, 50, 70), signatures("run")
    served = serve("serving_default", image=pixels[None])
    png = serve("encoded", image_bytes=tf.constant([encoded(pixels)]))["output_bytes"][0]
    for output in (served["output"][0], np.asarray(Image.open(io.BytesIO(png)))):
        assert output.shape == pixels.shape
        np.testing.assert_array_equal(*(np.unique(p.reshape(-1, 3), axis=0) for p in (output, pixels)))
    np.testing.assert_array_equal(served["reddish"], served["output"][..., :1] > 127)
    np.testing.assert_allclose(
        served["grid"][0], 7 * (geometry.fit(pixels, (16, 16, 3), "nearest")[:2, :2] / 255), 1e-6
    )


def test_the_check_finds_an_export_that_resizes_otherwise(tiny, monkeypatch):
    monkeypatch.setattr(
        "trainer.inputs.preprocessing.resize", lambda x, size, *_: tf.cast(tf.image.resize(x, size[:2]), x.dtype)
    )
    hands_back(tiny).refused("for an image of another size")
    assert not Path("run/export").exists()


def test_the_check_turns_tf32_off_and_on_again(tiny, monkeypatch):
    is_enabled, seen = tf.config.experimental.tensor_float_32_execution_enabled, []
    monkeypatch.setattr("trainer.exporting.export_check.difference", lambda *_: seen.append(is_enabled()) or 0)
    hands_back(tiny).succeeded()
    assert (set(seen), is_enabled()) == ({False}, True)


@pytest.mark.slow
def test_a_classifier_learns(tiny):
    tiny.train("fast_convnet", "run", "--set=schedule.total_steps=150", steps=150, mode="all").succeeded()
    assert metrics("run")["metrics"]["accuracy"] > 0.9  # Chance is a third.


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_psnr_is_the_mean_of_each_pictures_own(tiny):
    model_dir = tiny.exported("pix2pix")
    outputs = signatures(model_dir)("serving_default", image=stacked(tiny, "pix2pix", "input"))["output"]
    expected = tf.image.psnr(outputs, stacked(tiny, "pix2pix", "target"), 255).numpy().mean()
    assert metrics(model_dir)["metrics"]["psnr"] == pytest.approx(expected, abs=0.01)


def test_a_layer_whose_class_is_private_is_exported(tiny):
    shutil.copy(CHECKOUT / "docs/examples/denoiser.yaml", ".")
    source = (CHECKOUT / "docs/examples/denoiser.py").read_text().replace("keras.layers.Conv2D", "_Conv")
    Path("denoiser.py").write_text(f"{source}\n\nclass _Conv(keras.layers.Conv2D):\n    pass\n")
    flags = ["--set=data.size=12", f"--data_dir={tiny.data('convnet')}", "--train_steps=1", "--engine=strategy"]
    task("--config=denoiser.yaml", "--model_dir=run", *flags).succeeded()
    assert len(tf.saved_model.load("run/export/1").weights) == 6
