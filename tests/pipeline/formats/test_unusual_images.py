import io
import subprocess
import sys
import warnings

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline.formats import color_profiles, geometry, images, samples
from pipeline.formats.samples import EXIF_ORIENTATION
from tests.support.files import SRGB, SWAPS_RED_AND_BLUE, packed_tiff, tiff
from tests.support.pictures import encoded, picture

PIXELS = picture(0, 32, 48)
DEEP = PIXELS.astype(np.uint16) * 257


def read(content, name="a.png", **options):
    return images.read(content, name=name, max_megapixels=1, **options)


@pytest.mark.parametrize(
    "save",
    [
        lambda profile: encoded(PIXELS, icc_profile=profile),
        lambda profile: encoded(Image.fromarray(PIXELS).convert("RGBA"), icc_profile=profile),
        lambda profile: encoded(PIXELS, "JPEG", icc_profile=profile, quality=100, subsampling=0),
        lambda profile: tiff(DEEP, iccprofile=profile),
    ],
)
def test_a_profile_is_noted_or_applied_by_what_it_does(save):
    ignored, applied = read(save(SWAPS_RED_AND_BLUE)), read(save(SWAPS_RED_AND_BLUE), apply_color_profile=True)
    assert (ignored.notes, applied.notes, applied.is_plain_jpeg) == ((color_profiles.IGNORED,), (), False)
    assert applied.pixels.dtype == ignored.pixels.dtype
    np.testing.assert_allclose(images.to_depth(ignored.pixels, "uint8"), PIXELS, atol=4)
    np.testing.assert_allclose(images.to_depth(applied.pixels, "uint8"), PIXELS[..., ::-1], atol=4)
    for harmless in (SRGB, SRGB[:200]):
        assert not read(save(harmless)).notes
        np.testing.assert_array_equal(read(save(harmless), apply_color_profile=True).pixels, ignored.pixels)


def test_grey_stays_grey_under_its_profile():
    content = encoded(np.full((2, 2), 55, np.uint8), icc_profile=imagecodecs.cms_profile("gray", gamma=1.0))
    np.testing.assert_allclose(read(content, apply_color_profile=True).pixels, np.full((2, 2, 1), 128), atol=1)


@pytest.mark.parametrize("pixels", [PIXELS, DEEP], ids=["8", "16"])
@pytest.mark.parametrize(("photometric", "count"), [("rgb", 4), ("minisblack", 4), ("minisblack", 13)])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_further_bands_are_not_alpha(pixels, photometric, count, planar):
    bands = np.dstack([pixels] + [pixels[..., :1] // 4] * (count - 3))
    extras = ["unspecified"] * (count - (3 if photometric == "rgb" else 1))
    bands = np.moveaxis(bands, 2, 0) if planar == "separate" else bands
    found = read(tiff(bands, photometric=photometric, planarconfig=planar, extrasamples=extras))
    np.testing.assert_array_equal(found.pixels, pixels)
    assert found.notes == (f"only the first 3 of {count} bands were read",)


@pytest.mark.parametrize("pixels", [PIXELS, DEEP], ids=["8", "16"])
@pytest.mark.parametrize(("photometric", "channels"), [("rgb", 3), ("minisblack", 1)])
def test_premultiplied_alpha_darkens_nothing(pixels, photometric, channels):
    white, colours = np.iinfo(pixels.dtype).max, pixels[..., :channels] // 5
    alpha = np.full_like(pixels[..., :1], white // 5)
    found = read(tiff(np.dstack([colours, alpha]), photometric=photometric, extrasamples=["assocalpha"]))
    np.testing.assert_allclose(found.pixels, colours + white * 0.8, atol=1)


def test_pages_left_out_are_counted_but_not_thumbnails():
    stack = read(tiff(DEEP.transpose(2, 0, 1), photometric="minisblack"))
    assert stack.notes == samples.pages_left_out(3)
    np.testing.assert_array_equal(stack.pixels, DEEP[..., :1])
    frames = [Image.fromarray(picture(seed, 32, 48)) for seed in (1, 2)]
    assert read(encoded(PIXELS, "GIF", save_all=True, append_images=frames)).notes == stack.notes
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(PIXELS)
        writer.write(PIXELS[::2, ::2], subfiletype=1)
    assert not read(file.getvalue()).notes


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("channels", [1, 3])
def test_odd_depths_keep_white_white(bits, channels):
    values = np.resize(np.array([0, 2**bits - 1, 2**bits // 3, 0]), (2, 8, channels))
    found = read(packed_tiff(values, bits))
    np.testing.assert_allclose(found.pixels, values / (2**bits - 1) * 65535, atol=0.5)


@pytest.mark.parametrize(
    ("content", "name", "reason"),
    [
        (bytes(128) + b"DICM" + bytes(99), "a.png", "DICOM"),
        (tiff(PIXELS), "a.NEF", "camera RAW"),
        (tiff(PIXELS, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "a.tif", "camera RAW"),
        (b"\0\0\0\x18ftypcrx " + bytes(99), "a", "camera RAW"),
        (encoded(PIXELS, "JPEG2000"), "a.jpg", "JPEG 2000"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a.jpg", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a.jpg", "web page"),
        (tiff(np.zeros((4, 4), np.float32)), "a.tif", "float32"),
        (tiff(DEEP)[:2000], "a.tif", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(content, name, reason):
    with pytest.raises(images.UnreadableImageError, match=reason):
        read(content, name)


def test_a_plain_jpeg_is_one_that_tensorflow_reads_alike():
    import tensorflow as tf

    image, turned = Image.fromarray(PIXELS), Image.Exif()
    turned[EXIF_ORIENTATION] = 3
    for content in (encoded(image, "JPEG"), encoded(image.convert("L"), "JPEG", progressive=True)):
        assert read(content).is_plain_jpeg
        np.testing.assert_array_equal(tf.io.decode_jpeg(content, dct_method="INTEGER_ACCURATE"), read(content).pixels)
    unended = encoded(image, "JPEG")[:-2] + bytes(64)
    others = encoded(image), encoded(image, "JPEG", exif=turned), encoded(image.convert("CMYK"), "JPEG"), unended
    assert not any(read(content).is_plain_jpeg for content in others)


@pytest.mark.parametrize("mode", ["RGBA", "P", "1", "CMYK"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_strips_and_pillows_limit_change_no_pixel(mode, compression, monkeypatch):
    image = Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])).convert(mode)
    files = [encoded(image, "TIFF", compression=compression), encoded(image, "JPEG" if mode == "CMYK" else "PNG")]
    expected = [geometry.fit(read(content).pixels, (32, 48, 1)) for content in files]
    monkeypatch.setattr(samples, "STRIP_PIXELS", 250)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        np.testing.assert_array_equal([geometry.fit(read(content).pixels, (32, 48, 1)) for content in files], expected)


def test_pillow_and_warnings_are_left_as_they_were():
    script = """
import io, warnings, numpy, pillow_heif
from PIL import Image
pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(file := io.BytesIO())
Image.init()
state = lambda: (Image.MAX_IMAGE_PIXELS, dict(Image.OPEN), dict(Image.EXTENSION), list(warnings.filters))
before = state()
from pipeline.formats import images
assert images.decode(file.getvalue(), name="a", max_megapixels=1).shape == (64, 64, 3)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@given(st.tuples(*[st.integers(1, 60)] * 4))
def test_a_crop_is_the_largest_centred_box_of_the_targets_shape(sides):
    height, width, new_height, new_width = sides
    top, left, box_height, box_width = geometry.window((height, width), (new_height, new_width), "crop")
    assert box_height == height or box_width == width
    assert {height - box_height - 2 * top, width - box_width - 2 * left} <= {0, 1}
    assert abs(box_height * new_width - box_width * new_height) < max(new_height, new_width)
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[top : top + box_height, left : left + box_width] = 200
    assert (geometry.fit(pixels, (new_height, new_width, 3), how="crop") == 200).all()
