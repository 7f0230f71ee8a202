import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from configs.errors import InputError
from pipeline.formats import geometry
from pipeline.formats.samples import EXIF_ORIENTATION
from shardline.predictor import load
from tests.pipeline.formats.test_unusual_images import SWAPS_RED_AND_BLUE
from tests.support.pictures import encoded, picture
from tests.support.plain_exports import BrightestChannel, ChannelLabels, Mirror, write_export

PIXELS = picture(0, 30, 50)
YELLOW = np.full((9, 9, 3), (255, 204, 0), np.uint8)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write_export(root / "serving/1", Mirror, apply_color_profile=True)
    return load(root)


def test_every_form_of_a_picture_is_read_as_prepare_reads_it(mirror):
    turned = Image.fromarray(np.rot90(PIXELS))
    turned.getexif()[EXIF_ORIENTATION] = 6
    Path("turned.png").write_bytes(encoded(turned, exif=turned.getexif()))
    Path("profile.png").write_bytes(encoded(PIXELS[..., ::-1].copy(), icc_profile=SWAPS_RED_AND_BLUE))
    arrays = [PIXELS, PIXELS.astype(np.uint16) * 257, np.dstack([PIXELS, np.full((30, 50), 255, np.uint8)])]
    inputs = ["turned.png", Path("profile.png"), Image.open("turned.png"), Image.open("profile.png"), *arrays]
    outputs = mirror.predict(iter([*inputs, np.full((3, 4), 51, np.uint8)]), batch_size=3)
    expected = geometry.fit(geometry.fit(PIXELS, (16, 16, 3)), PIXELS.shape)
    np.testing.assert_allclose(outputs["output"][:-1], [expected] * len(inputs), atol=2)
    assert (outputs["output"][-1].shape, outputs["mean"].shape) == ((3, 4, 3), (len(inputs) + 1, 3))
    np.testing.assert_allclose(outputs["mean"][-1], 0.2, atol=1e-5)


def test_full_resolution_is_refused_for_a_model_of_one_size(mirror):
    with pytest.raises(InputError, match="one size only"):
        mirror.predict(PIXELS, full_resolution=True)


def test_one_input_a_batch_and_none(mirror):
    counts = [len(mirror.predict(inputs)["output"]) for inputs in (PIXELS, np.stack([PIXELS] * 2), [])]
    assert counts == [1, 2, 0]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (PIXELS / 255, r"float64.*array \* 255"),
        (Image.fromarray(PIXELS[..., 0] / np.float32(255)), "float32"),
        (Image.fromarray(np.full((2, 2), 70_000, np.int32)), "int32"),
        (PIXELS.astype(np.int64), "int64"),
        (PIXELS.transpose(2, 0, 1), "channels last"),
        (PIXELS[:0], "shape"),
        (PIXELS.tolist(), "is a list"),
        ("absent\x1b.png", r"absent\\u001b.png.*No such file"),
        (__file__, "not an image"),
    ],
    ids=lambda value: "",
)
def test_a_bad_input_is_named(mirror, given, reason):
    with pytest.raises(InputError, match=f"Input 1.*{reason}"):
        mirror.predict([PIXELS, given])


def test_text_is_str_and_masks_have_their_inputs_sizes():
    classes = ["red", "grün", "blue"]
    one = load(write_export("one", ChannelLabels, classes=classes)).predict([YELLOW, YELLOW[..., ::-1]])
    assert (one["class_name"], one["classes"], one["label"].tolist()) == (["red", "blue"], [classes] * 2, [0, 2])
    several = load(write_export("several", ChannelLabels, classes=classes, has_several_labels=True))
    assert several.predict([YELLOW, YELLOW // 3])["class_names"] == [["red", "grün"], []]
    (mask,) = load(write_export("masks", BrightestChannel, classes=classes)).predict([YELLOW[..., ::-1]])["mask"]
    np.testing.assert_array_equal(mask, np.full((9, 9, 1), 2))


@pytest.mark.slow
def test_tensorflow_loads_only_with_a_model_and_the_process_stays_as_it_was(mirror):
    script = f"""
import logging, signal, sys, warnings, numpy
from PIL import Image
state = lambda: (
    logging.root.level, logging.root.handlers[:], warnings.filters[:], Image.MAX_IMAGE_PIXELS,
    signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.excepthook,
)
before = state()
from configs.errors import InputError
from shardline.predictor import load
try:
    load("absent")
except InputError:
    assert "tensorflow" not in sys.modules
load({mirror.folder!r}).predict([numpy.full((4, 4), 9, "uint8")])
assert state() == before, (state(), before)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
