"""Tells what kind of file some bytes are: a format that we read, or one that we can at least name."""

import posixpath

from configs.errors import InputError

# Only decoders for photos and drawings: some of Pillow's others start outside programs.
FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF"]
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"}
)
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
CAMERA_RAW = "camera RAW"

# Each format's suffixes, and the offsets and bytes that mark it.
_UNREAD: dict[str, tuple[str, list[tuple[int, bytes]]]] = {
    "DICOM": (".dcm .dicom", [(128, b"DICM")]),
    CAMERA_RAW: (
        ".arw .cr2 .cr3 .dng .nef .nrw .orf .pef .raf .rw2 .srw",
        [(8, b"CR\x02"), (4, b"ftypcrx"), (0, b"FUJIFILMCCD"), (0, b"IIRO"), (0, b"IIU\0")],
    ),
    "NIfTI": (".nii", [(344, b"n+1\0"), (4, b"n+2\0")]),
    "FITS": (".fits", [(0, b"SIMPLE  =")]),
    "JPEG 2000": (".jp2 .j2k", [(4, b"jP  "), (0, b"\xff\x4f\xff\x51")]),
    "JPEG XL": (".jxl", [(4, b"JXL "), (0, b"\xff\x0a")]),
    "OpenEXR": (".exr", [(0, b"\x76\x2f\x31\x01")]),
    "Photoshop": (".psd", [(0, b"8BPS")]),
    "SVG": (".svg", [(0, b"<svg")]),
    "PDF": ("", [(0, b"%PDF")]),
    "NumPy": ("", [(0, b"\x93NUMPY")]),
    "video": (".mp4 .mov .avi .mkv", [(4, b"ftypmp4"), (4, b"ftypisom"), (4, b"ftypqt"), (8, b"AVI ")]),
}
UNREAD_SUFFIXES = {suffix: kind for kind, (suffixes, _) in _UNREAD.items() for suffix in suffixes.split()}


class UnreadableImageError(ValueError):
    """One file cannot be used; the message says why."""


class TooLargeError(InputError):
    """One file is past the limit on pixels."""


def is_named_like_image(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in SUFFIXES


def looks_like_image(head: bytes) -> bool:
    """Judges by the first 16 bytes, for files whose extension says nothing."""
    signatures = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", *TIFF_SIGNATURES)
    is_bitmap = head[:2] == b"BM" and head[6:10] == bytes(4)
    return head.startswith(signatures) or is_bitmap or head[8:12] in (b"WEBP", b"avif", *HEIF_BRANDS)


def is_heic(content: bytes) -> bool:
    """An AVIF may have one of HEIF's general brands first, and its own among the others."""
    brands = content[8 : int.from_bytes(content[:4], "big")][:256]
    return content[8:12] in HEIF_BRANDS and b"avif" not in brands and b"avis" not in brands


def unread_format(content: bytes, name: str) -> str | None:
    """The name of the file's format, if it is one that we know and don't read."""
    for kind, (_, marks) in _UNREAD.items():
        if any(content.startswith(mark, offset) for offset, mark in marks):
            return kind
    return UNREAD_SUFFIXES.get(posixpath.splitext(name)[1].lower())


def not_read(kind: str) -> str:
    return f"it is a {kind} file, which Shardline does not read; convert it to PNG or TIFF"


def why_unknown(content: bytes, name: str) -> str:
    """Why no decoder took the file."""
    if kind := unread_format(content, name):
        return not_read(kind)
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer to an image; run `git lfs pull`"
    if content[:100].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "it is a web page, as a failed download leaves"
    if looks_like_image(content[:16]):
        return "it is cut short or corrupt (its header cannot be read)"
    return "it is not an image in a format that Shardline reads"


def check_size(width: int, height: int, name: str, max_megapixels: float) -> None:
    if width * height > max_megapixels * 1e6:
        raise TooLargeError(
            f"{name} has {width}x{height} pixels, over the limit of {max_megapixels:g} "
            "megapixels. Shrink or remove it, or raise limits.max_megapixels."
        )
