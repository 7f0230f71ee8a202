"""Made-up defects, to check a model on where there is no real one."""

import numpy as np
from PIL import Image, ImageDraw

from pipeline.formats import geometry

PLACES, LEAST_CONTRAST = 8, 0.3


def damage(pixels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A scratch, a stain, or a piece from elsewhere, away from the borders. Returns the image, and where it changed."""
    generator, (height, width) = np.random.RandomState(seed), pixels.shape[:2]
    pen = ImageDraw.Draw(drawn := Image.new("1", (width, height)))
    centre, side = generator.uniform(0.3, 0.7, 2) * (width, height), (height * width) ** 0.5
    angles = np.sort(generator.uniform(0, 2 * np.pi, PLACES))
    around = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if seed % 3:
        pen.polygon((centre + around * generator.uniform(0.06, 0.11, (PLACES, 1)) * side).ravel().tolist(), 1)
    else:
        bends = centre + around[0] * np.linspace(-0.15, 0.15, PLACES)[:, None] * side + around * 0.008 * side
        pen.line(bends.ravel().tolist(), 1, max(1, round(side / 100)))
    mask, damaged = np.asarray(drawn), pixels.copy()
    low, high = (float(own) for own in np.percentile(geometry.shrink(pixels, 256, "nearest"), (1, 99)))
    if pixels.dtype == np.uint8 or low == high:  # A 16-bit image may use a narrow range.
        low, high = 0, np.iinfo(pixels.dtype).max
    below = pixels[mask].astype(np.float32)
    paint = np.roll(pixels, (height // 4, width // 3), (0, 1))[mask] if seed % 3 == 2 else below
    if not below.size or np.abs(paint - below).mean() < LEAST_CONTRAST / 2 * (high - low):
        paint = paint + LEAST_CONTRAST * (high - low) * (1 if below.sum() < (low + high) / 2 * below.size else -1)
    damaged[mask] = paint.clip(0, np.iinfo(pixels.dtype).max)
    return damaged, mask
