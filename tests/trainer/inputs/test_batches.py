"""Every kind of field reaches a model alike from memory and from a stream."""

import hashlib

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pipeline.dataset import Dataset
from pipeline.fields import Features, Labels, Numbers
from pipeline.formats import records
from pipeline.schema import Schema
from tests.support.examples import encode_example
from tests.support.pictures import encoded, picture, prepare, write
from trainer.inputs import batches, streams


def from_both_paths(dataset, split="train"):
    """The whole split as a model is given it."""
    count = dataset.count(split)
    stored = next(batches.in_batches(dataset, split, count))
    assert {name: tf.TensorSpec(a.shape, a.dtype) for name, a in stored.items()} == batches.stored_specs(
        dataset.schema, count
    )
    resident = batches.to_floats(stored, dataset.schema)
    (streamed,) = streams.evaluation_stream(dataset, split, count)
    assert resident.keys() == streamed.keys()
    for name, value in resident.items():
        np.testing.assert_array_equal(value.numpy(), streamed[name].numpy(), strict=True)
    return {name: value.numpy() for name, value in resident.items()}


@pytest.mark.parametrize(("channels", "is_deep"), [(3, False), (1, True)])
def test_encoded_pictures_of_every_kind_give_the_same_pixels(channels, is_deep):
    files = {
        "a/kept.jpg": encoded(picture(0, 30, 47), "JPEG"),
        "a/grey.jpg": encoded(Image.fromarray(picture(1, 41, 30)).convert("L"), "JPEG", progressive=True),
        "a/large.jpg": encoded(picture(2, 200, 310), "JPEG"),
        "b/small.png": picture(3, 9, 13),
        "b/grey.png": picture(4, 90, 70)[..., 0],
    }
    if is_deep:
        files["b/deep.png"] = imagecodecs.png_encode(picture(5, 30, 30).astype(np.uint16) * 250)
    flags = ["--set=data.size=[24,20]", f"--set=data.channels={channels}", "--set=data.val_fraction=0"]
    prepare(write("source", files), *flags, config=["--config=photos", "--set=model.name=none"]).succeeded()
    dataset = Dataset.open("data")
    assert dataset.schema.input.dtype == ("uint16" if is_deep else "uint8")
    batch = from_both_paths(dataset)
    read = np.stack([example["image"] for example in dataset.examples("train")]) / dataset.schema.input.white
    assert read.shape == (len(files), 24, 20, channels)
    np.testing.assert_allclose(batch["image"], read, atol=1.01 / 255)
    with tf.Graph().as_default():  # As under Estimator.
        in_graph = next(batches.in_batches(dataset, "train", 1))["image"]
    np.testing.assert_allclose(in_graph / dataset.schema.input.white, batch["image"][:1], atol=1e-6)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_masks_reach_the_model_unblended_and_in_their_pictures_place(fit):
    files = {}
    for number, size in enumerate([(30, 47), (41, 30), (9, 13)]):
        values = np.array([0, 5, 9, 255], np.uint8)[picture(number, *size)[..., 0] % 4]
        files |= {f"images/{number}.png": values, f"masks/{number}.png": values}
    flags = ["--set=data.size=[23,19]", f"--set=data.fit={fit}", "--set=data.interpolation=nearest"]
    prepare(write("source", files), *flags, "--set=data.val_fraction=0", config=["--config=masks"]).succeeded()
    dataset = Dataset.open("data")
    batch = from_both_paths(dataset)
    read = np.stack([example["mask"] for example in dataset.examples("train")])
    np.testing.assert_array_equal(batch["mask"], read.astype(np.int32), strict=True)
    shown = np.rint(batch["image"][..., :1] * 255)
    np.testing.assert_array_equal(batch["mask"], np.select([shown == 5, shown == 9], [1, 2], shown))
    assert dataset.schema.ignore_label == 255


def test_fields_follow_their_kinds_and_not_the_datasets(tmp_path):
    features = np.array([[0.5, -300, 7], [1, 2, 3], [0, 0, 1e4]], np.float16)
    rows = [
        {"id": b"x", "features": f.tobytes(), "labels": n, "weight": float(f[0])}
        for f, n in zip(features, [[0, 2], [], [1]], strict=True)
    ]
    content = b"".join(records.frame(encode_example(row)) for row in rows)
    (tmp_path / "shard").write_bytes(content)
    shard = {"path": "shard", "examples": 3, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    fields = {"features": Features((3,), "float16"), "labels": Labels((3,), "uint8"), "weight": Numbers((1,))}
    schema = Schema("classes", fields, classes=("a", "b", "c"))
    manifest = {"schema": schema.to_json(), "splits": {"train": {"shards": [shard | {"md5": ""}]}}}
    batch = from_both_paths(Dataset(str(tmp_path), manifest))
    np.testing.assert_array_equal(batch["weight"], [[0.5], [1], [0]])
    np.testing.assert_array_equal(batch["features"], features.astype(np.float32), strict=True)
    np.testing.assert_array_equal(batch["labels"], np.float32([[1, 0, 1], [0, 0, 0], [0, 1, 0]]), strict=True)
