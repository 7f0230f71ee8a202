"""Parts of image files that Pillow does not write."""

import io
import struct

import numpy as np
import tifffile
from PIL import ImageCms

from pipeline.formats.samples import EXIF_ORIENTATION

MAKE, RESOLUTION_UNIT = 0x010F, 0x0128
TEXT, SHORT = 2, 3
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPS_RED_AND_BLUE = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def exif(orientation, order="<"):
    """In either byte order, with a tag before the orientation and one after it."""
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 3)
    make = struct.pack(f"{order}HHII", MAKE, TEXT, 6, 50)
    shorts = ((EXIF_ORIENTATION, orientation), (RESOLUTION_UNIT, 2))
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, SHORT, 1, value, 0) for tag, value in shorts)
    return header + make + entries + bytes(4) + b"Phone\0"


def without_adobe_marker(jpeg):
    start = jpeg.index(b"\xff\xee\0\x0eAdobe")
    return jpeg[:start] + jpeg[start + 16 :]


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def packed_tiff(values, bits):
    """The writer's own packing differs between versions, so the bits are packed here and the tag changed."""
    packed = np.packbits(np.unpackbits(values.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)[:, -bits:]).tobytes()
    file = io.BytesIO(tiff(np.zeros(values.squeeze().shape, np.uint16), metadata=None))
    with tifffile.TiffFile(file) as opened:
        opened.pages[0].tags["BitsPerSample"].overwrite((bits,) * values.shape[2])
        opened.pages[0].tags["StripByteCounts"].overwrite(len(packed))
        file.seek(opened.pages[0].dataoffsets[0])
        file.write(packed)
    return file.getvalue()
