import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from pipeline.formats import geometry, images, recognition
from pipeline.formats.samples import EXIF_ORIENTATION
from tests.support.pictures import encoded, picture

PIXELS = picture(0, 32, 48)
DEEP = np.random.default_rng(0).integers(0, 65536, (8, 12, 3), dtype=np.uint16)


def decode(content, max_megapixels=1):
    return images.decode(content, name="a.png", max_megapixels=max_megapixels)


@pytest.mark.parametrize("image_format", ["PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM"])
def test_lossless_formats_give_the_pixels(image_format):
    np.testing.assert_array_equal(decode(encoded(PIXELS, image_format, lossless=True)), PIXELS)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("L", "PNG"), ("LA", "PNG"), ("1", "PNG"), ("P", "PNG"), ("RGBA", "TIFF"), ("CMYK", "TIFF"), ("CMYK", "JPEG")],
)
def test_every_colour_mode_gives_the_configured_channels(mode, image_format):
    image = Image.fromarray(PIXELS).convert(mode)
    pixels = decode(encoded(image, image_format, **({"quality": 100} if image_format == "JPEG" else {})))
    np.testing.assert_allclose(
        geometry.fit(pixels, (32, 48, 3)), image.convert("RGB"), atol=3 * (image_format == "JPEG")
    )
    np.testing.assert_allclose(geometry.fit(pixels, (32, 48, 1))[..., 0], image.convert("RGB").convert("L"), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP", "JPEG"])
def test_exif_orientation_is_undone(orientation, image_format):
    image = Image.fromarray(PIXELS)
    image.getexif()[EXIF_ORIENTATION] = orientation
    options = {"quality": 100, "subsampling": 0} if image_format == "JPEG" else {"lossless": True}
    pixels = decode(encoded(image, image_format, exif=image.getexif(), **options))
    np.testing.assert_allclose(pixels, ImageOps.exif_transpose(image), atol=4 * (image_format == "JPEG"))


def test_alpha_is_laid_over_white():
    pixels = np.array([[[200, 100, 0, 0], [200, 100, 0, 255], [0, 0, 0, 51]]], np.uint8)
    assert decode(encoded(pixels)).tolist() == [[[255, 255, 255], [200, 100, 0], [204, 204, 204]]]
    palette = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    assert decode(encoded(palette, transparency=0)).tolist() == [[[255, 255, 255], [1, 1, 1]]]


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
@pytest.mark.parametrize("channels", [1, 3])
def test_all_sixteen_bits_are_kept(encode, channels):
    pixels = np.ascontiguousarray(DEEP[..., :channels])
    found = decode(bytes(encode(pixels.squeeze())))
    assert found.dtype == np.uint16
    np.testing.assert_array_equal(found, pixels)


def test_resizing_keeps_sixteen_bits():
    flat = np.full((9, 9, 3), (1, 4097, 65535), np.uint16)
    np.testing.assert_array_equal(geometry.fit(flat, (4, 4, 3)), flat[:4, :4])


def test_heic_is_read_or_names_what_to_install(monkeypatch):
    pillow_heif.register_heif_opener()
    content = encoded(picture(0, 64, 64), "HEIF", quality=-1, chroma=444)
    np.testing.assert_allclose(decode(content), picture(0, 64, 64), atol=3)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(images.UnreadableImageError, match="pip install pillow-heif"):
        decode(content)


@pytest.mark.parametrize(
    "content",
    [b"", b"text", encoded(PIXELS)[:100], encoded(PIXELS, "JPEG")[:-200], bytes(imagecodecs.png_encode(DEEP))[:200]],
    ids=len,
)
def test_an_empty_or_cut_file_is_unreadable(content):
    with pytest.raises(images.UnreadableImageError):
        decode(content)


def test_too_many_pixels_are_refused_from_the_header_alone():
    with pytest.raises(recognition.TooLargeError, match=r"limits\.max_megapixels"):
        decode(encoded(PIXELS)[:60], max_megapixels=0.001)


@given(st.sampled_from(["a.png", "a.TIF", "a.bmp", "a.webp", "a", "a.heic"]), st.sampled_from(["uint8", "uint16"]))
def test_what_is_written_reads_back(name, dtype):
    pixels = images.to_depth(DEEP, dtype)
    np.testing.assert_array_equal(decode(images.encode(pixels, images.writable_name(name, dtype))), pixels)
