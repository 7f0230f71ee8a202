import colorsys
import importlib.util
import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy import ndimage

from configs.schema import Augment
from tests.support.commands import run
from trainer import augment
from trainer.randomness import Random, example_keys, hash32
from trainer.tpu_compiling.lowering import remove_copies

IMAGES = np.random.default_rng(0).random((3, 9, 12, 2), np.float32)
PHOTOS = np.random.default_rng(1).integers(0, 256, (3, 9, 12, 3)).astype(np.float32) / 255
SCIPY_MODES = {"reflect": "reflect", "constant": "grid-constant", "nearest": "nearest"}
fills = st.sampled_from(sorted(SCIPY_MODES))


def draws(step=0, count=64):
    return Random(example_keys(0, step, tf.range(count)))


@given(st.lists(st.floats(-180, 180, width=32), min_size=3, max_size=3), fills)
def test_rotation_matches_scipy(degrees, fill):
    expected = [
        ndimage.rotate(x, d, reshape=False, order=1, mode=SCIPY_MODES[fill])
        for x, d in zip(IMAGES, degrees, strict=True)
    ]
    np.testing.assert_allclose(
        augment.rotate(tf.constant(IMAGES), tf.constant(degrees), fill=fill), expected, atol=1e-5
    )


@given(st.integers(-20, 20), st.integers(-20, 20), fills)
def test_shift_matches_scipy(down, right, fill):
    expected = ndimage.shift(IMAGES, (0, down, right, 0), order=0, mode=SCIPY_MODES[fill])
    np.testing.assert_array_equal(augment.shift(IMAGES, tf.fill([3], down), tf.fill([3], right), fill=fill), expected)


def test_right_angles_are_exact_and_flat_stays_flat():
    square = IMAGES[:, :, :9]
    expected = [np.rot90(image, turns) for turns, image in enumerate(square)]
    np.testing.assert_array_equal(augment.rotate(square, tf.constant([0, 90, 180])), expected)
    flat = np.full_like(IMAGES, 0.3)
    np.testing.assert_array_equal(augment.rotate(flat, tf.constant([17.0, 45, -100])), flat)


def test_flip_crop_and_cutout_take_a_setting_per_example():
    flipped = augment.flip(IMAGES, tf.constant([True, False, True]))
    np.testing.assert_array_equal(flipped, [IMAGES[0, :, ::-1], IMAGES[1], IMAGES[2, :, ::-1]])
    top, left = tf.constant([0, 2, 5]), tf.constant([8, 1, 0])
    np.testing.assert_array_equal(augment.crop(IMAGES, top, left, (4, 4))[1], IMAGES[1, 2:6, 1:5])
    expected = IMAGES[0].copy()
    expected[:5, 8:] = 0.5
    np.testing.assert_array_equal(augment.cutout(IMAGES, top, left, 5)[0], expected)


COLOURS = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}
EVERYTHING = Augment(
    **COLOURS,
    crop_area=0.3,
    enlarge=1.3,
    flip_horizontal=True,
    flip_vertical=True,
    rotate_degrees=30,
    shift_pixels=2,
    cutout_pixels=2,
)


@pytest.mark.slow
def test_a_pair_gets_one_transform_and_each_example_its_own_with_or_without_xla():
    same = tf.repeat(PHOTOS[:1], 64, axis=0)

    def apply():
        return augment.augment({"input": same, "target": same}, EVERYTHING, draws())

    result = apply()
    np.testing.assert_array_equal(result["input"], result["target"])
    assert len({image.tobytes() for image in result["input"].numpy()}) == 64
    np.testing.assert_allclose(tf.function(apply, jit_compile=True)()["input"], result["input"], atol=1e-4)


def test_flips_inside_a_rotation_equal_flips_before_it():
    same, random = tf.repeat(IMAGES[:1], 64, axis=0), draws()
    flipped = augment.flip(augment.flip(same, random.coins()), random.coins(), vertical=True)
    expected = augment.rotate(flipped, random.uniform(low=-30, high=30))
    settings = Augment(flip_horizontal=True, flip_vertical=True, rotate_degrees=30)
    np.testing.assert_allclose(augment.augment({"image": same}, settings, draws())["image"], expected, atol=1e-5)


def test_the_mirror_is_drawn_anew_for_each_example_and_step():
    same = tf.repeat(IMAGES[:1], 64, axis=0)
    results = [augment.augment({"input": same}, Augment(flip_horizontal=True), draws(step))["input"] for step in (0, 1)]
    first, second = ((result.numpy() != same.numpy()).any(axis=(1, 2, 3)) for result in results)
    assert 16 < first.sum() < 48
    assert 16 < (first != second).sum() < 48


@pytest.mark.parametrize("degrees", [0, 40])
def test_boxes_follow_every_move(degrees):
    moves = {"crop_area": 0.7, "enlarge": 1.1, "flip_horizontal": True, "flip_vertical": True, "shift_pixels": 3}
    settings, image = Augment(**moves, rotate_degrees=degrees, fill="constant"), np.zeros((16, 90, 120, 1), np.float32)
    image[:, 36:50, 44:70] = 1
    fields = {"image": tf.constant(image), "boxes": tf.constant([[[44.0, 36, 70, 50, 2, 1]]] * 16)}
    moved = augment.augment(fields, settings, draws(count=16), use_xla=False)
    for pixels, (box,) in zip(moved["image"].numpy(), moved["boxes"].numpy(), strict=True):
        rows, columns, _ = np.nonzero(pixels > 0.4)
        np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 2, 1], atol=1.5)


def test_a_label_map_gains_no_new_values():
    labels = np.round(IMAGES) * 0.75
    settings = Augment(enlarge=1.3, rotate_degrees=30, nearest_fields=("input",))
    result = augment.augment({"input": labels, "target": labels}, settings, draws(count=3))
    assert set(np.unique(result["input"])) == {0, 0.75}
    assert len(np.unique(result["target"])) > 2


@given(st.floats(0, 1), st.floats(0, 1), st.floats(1, 9), st.floats(1, 12))
def test_a_resized_crop_matches_pillow(down, right, height, width):
    top, left = down * (9 - height), right * (12 - width)
    box = left, top, min(left + width, 12), min(top + height, 9)
    windows = [
        tf.constant([whole, part]) for whole, part in zip((0, 0, 9, 12), (top, left, height, width), strict=True)
    ]
    result = augment.resized_crop(IMAGES[:2], *windows)
    np.testing.assert_array_equal(result[0], IMAGES[0])
    for channel in range(2):
        expected = Image.fromarray(IMAGES[1, ..., channel]).resize((12, 9), Image.Resampling.BILINEAR, box)
        np.testing.assert_allclose(result[1, ..., channel], expected, atol=1e-5)


def test_a_resized_crop_without_blending_matches_pillow():
    window = (tf.constant([edge]) for edge in (1.3, 2.1, 5.2, 7.4))
    expected = Image.fromarray(IMAGES[0, ..., 0]).resize((12, 9), Image.Resampling.NEAREST, (2.1, 1.3, 9.5, 6.5))
    result = augment.resized_crop(IMAGES[:1], *window, interpolation="nearest")
    np.testing.assert_array_equal(result[0, ..., 0], expected)


def test_windows_lie_inside_and_span_the_areas_and_shapes_asked_for():
    window = augment.draw_window(Augment(crop_area=0.2, crop_aspect=1.5), draws(count=4000), 30, 50)
    top, left, height, width = (edge.numpy() / side for edge, side in zip(window, (30, 50, 30, 50), strict=True))
    assert min(top.min(), left.min()) > -1e-6
    assert max((top + height).max(), (left + width).max()) < 1 + 1e-6
    np.testing.assert_allclose(np.histogram(height * width, 4, (0.2, 1))[0], 1000, atol=100)
    np.testing.assert_allclose([(width / height).max(), (height / width).max()], 1.5, atol=0.01)
    np.testing.assert_allclose([(top + height / 2).mean(), (left + width / 2).mean()], 0.5, atol=0.01)
    assert abs(np.corrcoef(top + height / 2, left + width / 2)[0, 1]) < 0.1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "enhancer"),
    [("brightness", ImageEnhance.Brightness), ("contrast", ImageEnhance.Contrast), ("saturation", ImageEnhance.Color)],
)
def test_colour_factors_match_pillow(name, enhancer, channels):
    photos, factors = PHOTOS[..., :channels], [0.2, 1.0, 1.8]
    for photo, factor, result in zip(photos, factors, augment.recolour(photos, **{name: factors}), strict=True):
        expected = enhancer(Image.fromarray(np.uint8(photo.squeeze() * 255 + 0.5))).enhance(factor)
        np.testing.assert_allclose(tf.squeeze(result) * 255, expected, atol=1.5)  # Pillow rounds twice.


@given(st.floats(-0.5, 0.5, width=32))
def test_hue_matches_colorsys(turns):
    corners = np.indices((3, 3, 3), np.float32).reshape(3, -1).T / 2  # Greys, and channels that tie.
    pixels = np.concatenate([corners, PHOTOS[0].reshape(-1, 3)])
    in_hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels.tolist())
    expected = [colorsys.hsv_to_rgb((hue + turns) % 1, *rest) for hue, *rest in in_hsv]
    np.testing.assert_allclose(augment.recolour(pixels[None, None], hue=[turns])[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize("name", COLOURS)
def test_each_colour_key_reaches_as_far_as_it_says_either_way(name):
    photo = PHOTOS[:1] / 4 + 0.3
    result = augment.augment({"image": photo.repeat(500, 0)}, Augment(**{name: 0.2}), draws(count=500))["image"]
    amounts = np.linspace(-0.3, 0.3, 61) + (name != "hue")
    candidates = augment.recolour(photo.repeat(61, 0), **{name: amounts})
    found = np.abs(result[:, None] - candidates[None]).sum((2, 3, 4)).argmin(1)
    assert (found.min(), found.max()) == (10, 50)


@pytest.mark.parametrize("fill", ["reflect", "constant"])
def test_a_mask_moves_with_its_picture_and_is_never_blended_recoloured_or_cut_out(fill):
    mask = np.kron(np.random.default_rng(0).choice([1, 4, 9], (16, 3, 3, 1)), np.ones((1, 12, 16, 1))).astype(np.int32)
    fields = {"image": np.float32(mask / 10), "mask": mask}

    def apply(**changes):
        settings = EVERYTHING.model_copy(update={"fill": fill, **changes})
        return augment.augment(fields, settings, draws(count=16), masks=["mask"], ignored_value=255)

    result = apply()["mask"]
    assert result.dtype == tf.int32
    assert set(np.unique(result)) == ({1, 4, 9, 255} if fill == "constant" else {1, 4, 9})
    moved = apply(cutout_pixels=0, **dict.fromkeys(COLOURS, 0))
    agrees = np.isclose(moved["image"], np.where(moved["mask"] == 255, 0, moved["mask"]) / 10, atol=0.14)
    assert agrees.mean() > 0.93  # All but the borders, where the image is blended.
    assert (moved["mask"].numpy() != mask).mean() > 0.4


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=4))
def test_the_hash_is_the_same_in_numpy_and_tensorflow(counters):
    assert hash32(*counters) == hash32(*counters[:-1], tf.constant(counters[-1], tf.int64)).numpy()


def test_draws_are_uniform_and_unrelated():
    random = draws(count=100)
    first, second = (random.uniform((100,)).numpy().ravel() for _ in range(2))
    np.testing.assert_allclose(np.histogram(first, 10, (0, 1))[0], 1000, atol=120)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04
    assert set(random.integers(-2, 2).numpy()) == {-2, -1, 0, 1, 2}


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs deploy/requirements-tpu-compiler.txt")
def test_all_of_it_compiles_for_a_tpu(tmp_path):
    def apply(image, mask, keys):
        return augment.augment({"image": image, "mask": mask}, EVERYTHING, Random(keys), masks=["mask"])

    specs = tf.TensorSpec((8, 32, 32, 3)), tf.TensorSpec((8, 32, 32, 1), tf.int32), tf.TensorSpec((8,), tf.int32)
    text = tf.function(apply, jit_compile=True, autograph=False).experimental_get_compiler_ir(*specs)(stage="stablehlo")
    step, result = tmp_path / "step.mlir", tmp_path / "result.json"
    step.write_text(remove_copies(text))
    run("trainer.tpu_compiling.compiler", "v5e-1", step, result).succeeded()
    assert json.loads(result.read_text()).get("flops", 0) > 0, result.read_text()
