import functools
import io
import json
import operator

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from configs.errors import InputError
from pipeline.formats import geometry, masks
from pipeline.formats.samples import EXIF_ORIENTATION
from pipeline.tasks.segmentation import mask_classes
from tests.support.pictures import encoded

NUMBERS = np.zeros((48, 64), np.uint8)
NUMBERS[8:27, 3:30], NUMBERS[30:45, 30:60] = 2, 1
COLOURS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)


def read(content):
    return masks.read(content, name="a.png", max_megapixels=1)


def to_numbers(classes, values):
    return np.vectorize(classes.numbers.get)(values)


def classes_of(*files, **options):
    found = functools.reduce(operator.or_, (mask_classes.found_in(read(content)) for content in files))
    return mask_classes.choose(mask_classes.Found.from_json(json.loads(json.dumps(found.to_json()))), **options)


def holding(*values):
    return encoded(np.array([values], np.uint16 if max(values) > 255 else np.uint8).repeat(2, 0).repeat(2, 1))


def tiff(values):
    tifffile.imwrite(file := io.BytesIO(), values)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        encoded(NUMBERS),
        encoded(NUMBERS.astype(np.uint16) * 1000),
        encoded(np.dstack([NUMBERS] * 3)),
        encoded(np.dstack([NUMBERS] * 3 + [NUMBERS * 0 + 255])),
        encoded(COLOURS[NUMBERS]),
        encoded(COLOURS[NUMBERS], "WEBP", lossless=True),
        masks.encode(NUMBERS[..., None]),
        masks.encode_palette(NUMBERS, COLOURS[::-1].tolist()),
        tiff(NUMBERS.astype(np.int64)),
        tiff(NUMBERS.astype(np.float32)),
    ],
    ids=len,
)
def test_every_way_to_save_a_mask_gives_its_classes(content):
    np.testing.assert_array_equal(to_numbers(classes_of(content), read(content).values), NUMBERS)


def test_a_mask_is_turned_as_its_photo_is():
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    np.testing.assert_array_equal(read(encoded(NUMBERS, exif=exif)).values, np.rot90(NUMBERS, -1))


def test_colours_are_kept_even_beside_a_mask_that_is_all_grey():
    classes = classes_of(encoded(COLOURS[NUMBERS]), holding(0, 255), ignore_label=0xFFFFFF)
    assert classes.names == ("#000000", "#008000", "#800000")
    assert to_numbers(classes, read(holding(0, 255)).values)[0].tolist() == [0, 0, masks.IGNORED, masks.IGNORED]
    drawn = Image.open(io.BytesIO(masks.encode_palette(NUMBERS, classes.colours)))
    np.testing.assert_array_equal(drawn, NUMBERS)
    np.testing.assert_array_equal(drawn.convert("RGB"), COLOURS[NUMBERS])


def test_palettes_that_disagree_are_reported():
    one, other = (masks.encode_palette(NUMBERS, colours.tolist()) for colours in (COLOURS, COLOURS[::-1]))
    assert (classes_of(one).colours, classes_of(one).warnings) == (tuple(map(tuple, COLOURS.tolist())), ())
    assert "palettes differ" in classes_of(one, other).warnings[0]
    with pytest.raises(InputError, match="Save all the same way"):
        classes_of(one, encoded(COLOURS[NUMBERS]))


@pytest.mark.parametrize(
    ("values", "options", "names", "numbers"),
    [
        ((0, 255), {}, "0 255", [0, 1]),
        ((0, 1, 255), {}, "0 1", [0, 1, 255]),
        ((0, 128, 255), {}, "0 128 255", [0, 1, 2]),
        ((0, 3, 250, 252, 255), {}, "0 255", [0, 0, 1, 1, 1]),
        ((1, 2, 3), {"ignore_label": 3}, "1 2", [0, 1, 255]),
        ((0, 1, 255), {"ignore_label": 0}, "1 255", [255, 0, 1]),
        ((1, 2, 700), {"names": ["a", "b", "c"]}, "a b c", [0, 1, 2]),
        ((0, 3, 255), {"names": ["a", "b", "c", "d"]}, "a b c d", [0, 3, 255]),
        ((*range(150), 255), {}, " ".join(map(str, range(150))), [*range(150), 255]),
    ],
)
def test_classes_follow_from_the_values(values, options, names, numbers):
    classes = classes_of(holding(*values), **options)
    assert (list(classes.names), to_numbers(classes, np.array(values)).tolist()) == (names.split(), numbers)


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        (holding(0), {}, "only the class 0"),
        (holding(0, 1, 2), {"names": ["a", "b"]}, "2 names, but the masks hold 3"),
        (holding(*range(256)), {}, "256 different values"),
        (encoded(Image.fromarray(NUMBERS * 127).rotate(9, Image.Resampling.BILINEAR)), {}, "antialiased"),
        (encoded(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)), {}, "300 or more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_masks_without_usable_classes_are_refused(content, options, reason):
    with pytest.raises(InputError, match=reason):
        classes_of(content, **options)


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_a_lossy_mask_is_binary_or_refused(quality):
    binary = (NUMBERS == 2) * np.uint8(255)
    for mask in (binary, np.dstack([binary] * 3), binary * 0):
        np.testing.assert_array_equal(read(encoded(mask, "JPEG", quality=quality)).values, np.atleast_3d(mask)[..., 0])
    outlined = NUMBERS.copy()
    outlined[0] = 255
    for mask in (NUMBERS, outlined, NUMBERS * 127, COLOURS[NUMBERS]):
        with pytest.raises(masks.LossyMaskError, match="lossy JPEG"):
            read(encoded(mask, "JPEG", quality=quality))


def test_a_cut_out_is_read_from_its_alpha():
    np.testing.assert_array_equal(read(encoded(np.dstack([NUMBERS * 0, NUMBERS * 127]))).values, NUMBERS * 127)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["stretch", "crop"]))
def test_a_resized_mask_has_no_new_value_and_lies_on_its_photo(height, width, how):
    rows, columns = np.indices((48, 64), np.uint8)[..., None] * 4
    for ramp in (rows, columns):
        resized = geometry.fit(ramp, (height, width, 1), "nearest", how)
        assert not (resized % 4).any()
        np.testing.assert_allclose(
            resized, geometry.fit(ramp, (height, width, 1), "bilinear", how), atol=4 + 40 / min(height, width)
        )
