"""The TIFFs of microscopes and satellites, which Pillow misreads or refuses: deep, with many bands or many pages."""

import io
from typing import Any

import numpy as np

from pipeline.formats import recognition
from pipeline.formats.recognition import CAMERA_RAW, UnreadableImageError
from pipeline.formats.samples import EXIF_ORIENTATION, Stored, pages_left_out

ICC_PROFILE = 34675
ZERO_IS_WHITE, ZERO_IS_BLACK, RGB, CMYK, SENSOR_MOSAIC = 0, 1, 2, 5, 32803
PREMULTIPLIED_ALPHA, ALPHA = 1, 2
LOSSY_COMPRESSIONS = (6, 7, 34892)  # All JPEG.
BYTES_A_PIXEL = 8  # 16-bit RGBA. A pixel that holds more counts for more against the limit.


def opened(content: bytes) -> Any:
    import tifffile

    return tifffile.TiffFile(io.BytesIO(content))


def first_page(tiff: Any, content: bytes, name: str, max_megapixels: float) -> Any:
    """Refuses a page that is too large, or only the preview in a camera's RAW file, which is a TIFF too."""
    page = tiff.pages.first
    has_mosaic = any(part.photometric == SENSOR_MOSAIC for part in (page, *(page.pages or ())))
    if has_mosaic or page.is_dng or recognition.unread_format(content[:16], name) == CAMERA_RAW:
        raise UnreadableImageError(recognition.not_read(CAMERA_RAW))
    recognition.check_size(page.imagewidth, page.imagelength, name, max_megapixels)
    recognition.check_size(page.tilewidth, page.tilelength, f"A tile of {name}", max(max_megapixels, 17))  # 4096x4096
    if page.nbytes > max_megapixels * 1e6 * BYTES_A_PIXEL:
        raise recognition.TooLargeError(
            f"{name} unpacks to {page.nbytes / 1e6:.0f} MB, more than an image of {max_megapixels:g} megapixels. "
            "Save fewer bands, or raise limits.max_megapixels."
        )
    return page


def may_suit_pillow(page: Any) -> bool:
    return int(np.max(page.bitspersample)) <= 8


def is_lossy(page: Any) -> bool:
    return page.compression in LOSSY_COMPRESSIONS


def decode(page: Any) -> Stored:
    """Grey or RGB, and alpha only where the file says that a band is alpha."""
    if page.photometric not in (ZERO_IS_WHITE, ZERO_IS_BLACK, RGB, CMYK):
        raise UnreadableImageError("this TIFF is not grey, RGB or CMYK; save it as 16-bit RGB")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # Planes x height x width x the samples of each.
    bands = np.moveaxis(planes, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
    count, extras = bands.shape[2], tuple(page.extrasamples)
    colours = 4 if page.photometric == CMYK else 3 if page.photometric == RGB or count >= 3 else 1
    last_kind = extras[-1] if extras else ALPHA  # Programs that leave the tag out mean alpha.
    has_alpha = count == colours + 1 and page.photometric != CMYK and last_kind in (PREMULTIPLIED_ALPHA, ALPHA)
    samples, bits = bands[..., : colours + has_alpha], int(np.max(page.bitspersample))
    if page.photometric == ZERO_IS_WHITE and samples.dtype.kind == "u":
        samples[..., :colours] ^= 2**bits - 1
    is_premultiplied = has_alpha and last_kind == PREMULTIPLIED_ALPHA
    return Stored(
        samples,
        "TIFF",
        {1: "gray", 3: "rgb", 4: "cmyk"}[colours],
        bits,
        orientation=int(page.tags.valueof(EXIF_ORIENTATION, 1)),
        profile=bytes(page.tags.valueof(ICC_PROFILE, b"")),
        is_premultiplied=is_premultiplied,
    )


def notes(tiff: Any, stored: Stored) -> tuple[str, ...]:
    count, kept = tiff.pages.first.samplesperpixel, stored.samples.shape[2]
    bands = (f"only the first {kept} of {count} bands {'were' if kept > 1 else 'was'} read",) if count > kept else ()
    # Thumbnails, the levels of a pyramid and transparency masks are not pages.
    return bands + pages_left_out(sum(not (page.is_reduced or page.is_mask) for page in tiff.pages))
