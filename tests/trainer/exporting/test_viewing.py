"""What a dataset chooses about its pixels reaches every route of the export."""

import numpy as np
import pytest
import tensorflow as tf

import shardline
from pipeline.dataset import Dataset
from pipeline.formats import images
from tests.support.commands import call
from tests.support.pictures import CLASSES, encoded, examples, picture, prepare, write


def thermal(n):
    return images.encode(7400 + picture(n)[..., :1].astype(np.uint16) + 400 * (n % 2), "a.png")


def icon(n):
    alpha = np.zeros((32, 32, 1), np.uint8)
    alpha[n % 5 : 12 + 14 * (n % 2), n // 5 : 12 + 14 * (n % 2)] = 255
    return encoded(np.concatenate([np.full((32, 32, 3), 255, np.uint8), alpha], axis=2))


def source(make):
    return write("source", {f"{'xy'[n % 2]}/{n}.png": make(n) for n in range(40)})


def test_a_narrow_range_is_stored_as_it_is_and_shown_stretched():
    prepare(source(thermal), config=CLASSES).succeeded()
    schema, pixels = Dataset.open("data").schema, np.stack([own["image"] for own in examples("train").values()])
    assert (schema.levels, pixels.min() >= 7400) == ((7360, 8064), True)
    assert np.ptp(schema.input.draw(pixels, schema)) > 220


def test_white_shapes_get_a_background_that_shows_them():
    prepare(source(icon), config=CLASSES).succeeded()
    assert all((own["image"].min(), own["image"].max()) == (0, 255) for own in examples("train").values())


@pytest.mark.slow
@pytest.mark.parametrize("make", [thermal, icon])
def test_the_export_sees_files_as_training_did(make):
    keys = [
        "model={name: convnet, widths: [8, 8, 8], dense_widths: [8]}",
        "schedule.total_steps=200",
        "gate.beat_baseline=false",
        "data.val_fraction=0.2",
    ]
    flags = [f"--source={source(make)}", "--root=root", "--batch_size=16", "--formats=saved_model,tflite"]
    call("pipeline.run", "--config=cifar10_cnn", *flags, *(f"--set={key}" for key in keys)).succeeded()
    predictor, files = shardline.load("root"), ["source/x/0.png", "source/y/1.png"]
    outputs, signatures = predictor.predict(files), tf.saved_model.load(predictor.folder).signatures
    assert outputs["class_name"] == ["x", "y"]
    encoded_outputs = signatures["encoded"](image_bytes=tf.constant([make(0), make(1)]))
    np.testing.assert_allclose(encoded_outputs["probabilities"], outputs["probabilities"], atol=1e-4)
    if make is thermal:
        with pytest.raises(shardline.InputError, match="8 bits"):
            predictor.predict(picture(0))
