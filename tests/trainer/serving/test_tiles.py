"""Tiles, with NumPy functions in the network's place and every size a 32nd of the real one."""

import tracemalloc
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError
from pipeline.fields import FIELDS
from trainer.serving import tiles


@pytest.fixture(autouse=True, scope="module")
def small_tiles():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("SIDE", 32), ("OVERLAP", 8), ("MAX_NETWORK_PIXELS", 64 * 64)):
            patch.setattr(tiles, name, value)
        yield


def export_of(network, kind="picture"):
    task = types.SimpleNamespace(outputs={"output": FIELDS[kind]()})
    export = types.SimpleNamespace(sizes=[], task=lambda signature: task)

    def call(signature, arguments):
        export.sizes.append(arguments["image"].shape[1:3])
        return {"output": network(arguments["image"])}

    export.call = call
    return export


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([np.uint8, np.uint16]), st.sampled_from([1, 3]))
def test_where_tiles_agree_the_result_is_exact_and_what_fits_goes_whole(height, width, dtype, channels):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (height, width, channels), dtype, endpoint=True)
    export = export_of(np.invert)
    output = tiles.predict(export, pixels)["output"]
    assert output.dtype == dtype and np.array_equal(output, ~pixels)
    assert len(export.sizes) == tiles.count(export, pixels.shape)
    assert export.sizes == [(height, width)] if height * width <= 64 * 64 else max(map(max, export.sizes)) <= 32


@given(st.integers(1, 400))
def test_weights_add_up_to_one_and_no_tile_is_a_sliver_or_off_the_grid(length):
    total = np.zeros(length)
    for places, weights, earlier in tiles.spans(length):
        np.testing.assert_allclose(earlier, total[places], atol=1e-6)
        total[places] += weights
        assert places.start % 8 == 0 and len(weights) >= min(length, 25)
    np.testing.assert_allclose(total, 1, atol=1e-6)


def test_tiles_that_differ_in_tone_fade_into_each_other():
    export = export_of(lambda image: image + np.uint16(1000 * (len(export.sizes) % 2)))
    output = tiles.predict(export, np.zeros((80, 80, 1), np.uint16))["output"].astype(int)
    assert (output.min(), output.max()) == (0, 1000)
    assert max(np.abs(np.diff(output, axis=axis)).max() for axis in (0, 1)) <= 1000 * (np.pi / 2) / 8


def test_class_numbers_are_never_mixed():
    export = export_of(lambda image: image + np.int32(10 * len(export.sizes)), "mask")
    output = tiles.predict(export, np.zeros((80, 80, 1), np.uint8))["output"]
    assert np.unique(output).tolist() == list(range(10, 100, 10))


@pytest.mark.parametrize("size", [(800, 800), (32, 20_000), (1, 4000)])
def test_little_is_held_beside_the_result_whatever_the_shape(size):
    pixels, export = np.zeros((*size, 3), np.uint8), export_of(np.invert)
    tracemalloc.start()
    tiles.predict(export, pixels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * pixels.nbytes + 200_000 and max(map(max, export.sizes)) == 32


@pytest.mark.parametrize(("kind", "reason"), [("numbers", "not an image"), ("picture", "input's size")])
def test_outputs_that_cannot_be_joined_are_refused_only_where_tiles_are_needed(kind, reason):
    export = export_of(lambda image: image[:, ::2, ::2], kind)
    assert tiles.predict(export, np.zeros((64, 64, 1), np.uint8))["output"].shape == (32, 32, 1)
    with pytest.raises(InputError, match=reason):
        tiles.predict(export, np.zeros((65, 64, 1), np.uint8))
