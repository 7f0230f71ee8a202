"""The graph's decoder against the one that prepare uses."""

import functools
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline import fields
from pipeline.formats import images
from tests.support.files import exif, without_adobe_marker
from tests.support.pictures import encoded, picture
from trainer.exporting.decoding import parts
from trainer.exporting.decoding.pixels import decoder

PIXELS = picture(0, 16, 24)
JPEG, PNG = encoded(PIXELS, "JPEG"), encoded(PIXELS)
DEEP_PNG = bytes(imagecodecs.png_encode(PIXELS.astype(np.uint16) * 251))
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/>\xc3\xa9</x:xmpmeta>'


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def in_jpeg(*segments):
    return JPEG[:2] + b"".join(segments) + JPEG[2:]


def in_png(kind, content, *, png=PNG, place=33):
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    return png[:place] + chunk + png[place:]


def as_profile(tiff):
    """As ImageMagick writes it."""
    digits = (b"Exif\0\0" + tiff).hex()
    return f"\nexif\n{len(digits) // 2:8}\n{digits[:36]}\n{digits[36:]}\n".encode()


CARRIERS = {
    "JPEG": lambda tiff: in_jpeg(segment(0xE1, b"Exif\0\0" + tiff)),
    "JPEG with padding and a thumbnail first": lambda tiff: in_jpeg(
        segment(0xED, in_jpeg(segment(0xE1, b"Exif\0\0" + exif(3)))), b"\xff\xff", segment(0xE1, b"Exif\0\0" + tiff)
    ),
    "PNG": lambda tiff: in_png(b"eXIf", tiff),
    "PNG, after the pixels": lambda tiff: in_png(b"eXIf", tiff, place=-12),
    "16-bit PNG": lambda tiff: in_png(b"eXIf", tiff, png=DEEP_PNG),
}


@functools.cache
def graph_for(size):
    read = decoder(fields.Image((*size, 3), "uint16"), fields.Conventions(), refuses_profiles=False)
    return tf.function(read, [tf.TensorSpec((), tf.string)], autograph=False)


def in_graph(content, size=(16, 24)):
    return graph_for(size)(content)


def read_alike(content, levels=0.01):
    expected = images.decode(content, name="file", max_megapixels=1)
    pixels, size = in_graph(content, expected.shape[:2])
    assert tuple(size) == expected.shape[:2]
    found, white = pixels.numpy() / 65535, np.iinfo(expected.dtype).max
    np.testing.assert_allclose(found, np.broadcast_to(expected / white, found.shape), 0, levels / 255)
    return found


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("carrier", CARRIERS)
def test_all_eight_orientations_are_undone(carrier, order):
    found = [read_alike(CARRIERS[carrier](exif(orientation, order))) for orientation in range(1, 9)]
    assert len({pixels.tobytes() for pixels in found}) == 8


def test_xmp_counts_only_where_exif_says_nothing():
    xmp = segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP % 6)
    assert read_alike(in_jpeg(xmp)).shape == (24, 16, 3)
    assert read_alike(in_jpeg(xmp, segment(0xE1, b"Exif\0\0" + exif(1)))).shape == (16, 24, 3)
    assert read_alike(in_png(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP % 8)).shape == (24, 16, 3)


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        (b"tEXt", b"Raw profile type exif\0" + as_profile(exif(6))),
        (b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(as_profile(exif(6)))),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(XMP % 8)),
    ],
    ids=["text", "deflated text", "deflated XMP"],
)
def test_a_turn_that_the_graph_cannot_read_is_refused(kind, content):
    assert images.decode(in_png(kind, content)).shape == (24, 16, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="metadata may turn it"):
        in_graph(in_png(kind, content))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, of the corruption.
@settings(max_examples=150)
@given(
    st.sampled_from(["JPEG", "PNG"]),
    st.builds(exif, st.integers(0, 9), st.sampled_from("<>")),
    st.dictionaries(st.integers(0, len(exif(1)) - 1), st.integers(0, 18) | st.integers(0, 255), max_size=2),
    st.none() | st.integers(0, len(exif(1))),
)
def test_damaged_exif_is_read_as_prepare_reads_it(carrier, tiff, changes, length):
    content = CARRIERS[carrier](bytes(changes.get(place, byte) for place, byte in enumerate(tiff))[:length])
    try:
        read_alike(content)
    except images.UnreadableImageError:
        reject()


@pytest.mark.parametrize("progressive", [False, True])
def test_cmyk_is_read_alike_with_and_without_an_adobe_marker(progressive):
    inks = Image.frombytes("CMYK", (24, 16), np.dstack([PIXELS, PIXELS[::-1, :, 0] // 2]).tobytes())
    marked = encoded(inks, "JPEG", progressive=progressive, exif=b"Exif\0\0" + exif(6))
    transform = marked.index(b"Adobe") + 11
    as_ycck = marked[:transform] + b"\2" + marked[transform + 1 :]
    for content in (marked, without_adobe_marker(marked), as_ycck):
        read_alike(content, levels=1.01)


@pytest.mark.parametrize("mode", ["1", "L", "RGB", 2, 4, 16, 256], ids=str)
def test_a_png_of_any_depth_is_opaque_but_for_its_transparent_colour(mode):
    image = Image.fromarray(PIXELS).convert(mode) if isinstance(mode, str) else Image.fromarray(PIXELS).quantize(mode)
    clear = 0 if mode == "1" else image.getpixel((0, 0))
    assert read_alike(encoded(image, transparency=clear)).mean() > read_alike(encoded(image)).mean()


def test_a_file_of_countless_segments_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Save it again"):
        in_graph(in_jpeg(segment(0xFE, b"") * parts.MAX_PARTS))
