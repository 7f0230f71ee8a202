"""What one request may hold. Together these keep it under 1 GB; docs/serving.md has the measured peaks."""

from collections.abc import Iterable

from pipeline.artifacts.exports import MAX_NETWORK_PIXELS
from pipeline.formats import recognition

MAX_BODY_BYTES = 32 * 2**20
MAX_LISTS = MAX_NETWORK_PIXELS + 100_000  # One a pixel, and one a row. Parsed, each takes about 100 bytes.
MAX_DECODED_MEGAPIXELS = 65  # A phone's "64 megapixels" are 64.1.
MAX_SIDE = 20_000  # Resizing holds one side of the image times the other side of the model.
MAX_OUTPUT_VALUES = 4_000_000
PIXELS_A_CALL = 2**19  # A network's activations take up to about 1,000 bytes a pixel.


class RequestError(ValueError):
    """The client's mistake; the message names it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def check_json(body: bytes) -> None:
    """Before it is parsed: two bytes of brackets become a hundred, and an object more."""
    lists = body.count(b"[") + 3 * (body.count(b"{") + body.count(b":")) + body.count(b'"')
    wide_text = 0 if body.isascii() else len(body) // 25  # One emoji makes every character take four bytes.
    if lists + wide_text > MAX_LISTS:
        raise RequestError(
            f"The body holds too many lists, objects and strings: the limit is about {MAX_LISTS:,} lists. "
            'Send fewer examples, or send large images as files, with "signature_name": "encoded".',
            413,
        )


def check_sides(sizes: Iterable[tuple[int, ...]]) -> None:
    if (longest := max(map(max, sizes))) > MAX_SIDE:
        raise RequestError(f"An image has a side of {longest} pixels, and the limit is {MAX_SIDE}. Shrink it.", 413)


def megapixels_for(content: bytes, model_depth: str) -> float:
    """Fewer in 16 bits, and in the formats whose decoders hold several copies of the image."""
    is_shallow_png = content.startswith(b"\x89PNG") and content[24:25] != b"\x10"
    is_lean = is_shallow_png or content.startswith(b"\xff\xd8") or recognition.is_heic(content)
    return MAX_DECODED_MEGAPIXELS // (4 if model_depth == "uint16" else 1 if is_lean else 2)
