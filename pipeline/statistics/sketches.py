"""Count sketches: short vectors that keep the inner products of images or masks."""

import functools

import numpy as np

WIDTH = 1024


def of_images(batch: np.ndarray) -> np.ndarray:
    bins, signs = _hashes(batch[0].size)
    return np.array([np.bincount(bins, signs * pixels.ravel(), WIDTH) for pixels in batch])


def of_masks(batch: np.ndarray, class_count: int) -> np.ndarray:
    """Of their one-hot form."""
    bins, signs = _hashes(batch[0].size)
    flat = batch.reshape(len(batch), -1).astype(int)
    return np.array([np.bincount((bins + own) % WIDTH, signs * (own < class_count), WIDTH) for own in flat])


@functools.lru_cache(maxsize=1)
def _hashes(size: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.RandomState(0)
    return generator.randint(WIDTH, size=size), generator.choice([-1.0, 1.0], size)
