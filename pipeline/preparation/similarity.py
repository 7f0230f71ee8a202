"""Finds the images that are copies of each other, in time that grows in step with their number."""

import random
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array, csgraph

# Saving again as JPEG or at another size moves a thumbnail by a few percent of its own contrast.
NEAR_SHARE = 0.05
# Up to this many images, every two are compared.
ALL_PAIRS_UP_TO = 2048
# Beyond it, a tree halves them along random directions until a leaf is this small, and those in a leaf are compared.
# A cut seldom falls between two copies, and hardly ever does so in every tree.
LEAF, TREES = 64, 6
ROWS_AT_ONCE = 4096


def group_identical(digests: np.ndarray, thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each example's group, and each group's thumbnail. The numbering doesn't depend on the examples' order."""
    flat = thumbnails.reshape(len(digests), -1)
    words = flat.view("<u8")
    multipliers = np.frombuffer(random.Random(0).randbytes(words[0].nbytes), "<u8") | np.uint64(1)
    codes = np.zeros(len(digests), np.uint64)
    for column, multiplier in zip(words.T, multipliers, strict=True):
        codes = (codes ^ column) * multiplier
        codes ^= codes >> np.uint64(32)
    codes = np.where(flat.min(axis=1) == flat.max(axis=1), digests, codes)  # A blank thumbnail tells nothing.
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    return groups, flat[firsts]


def near_pairs(thumbnails: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of rows and the rows that they are near to. A pair comes both ways round, and may come again."""
    for leaves in _leaves(thumbnails):
        step = max(1, ROWS_AT_ONCE // leaves.shape[1])
        for rows in (leaves[first : first + step] for first in range(0, len(leaves), step)):
            # Sums of 256 products of numbers up to 128 are exact in float32, so every machine finds the same pairs.
            pixels = np.subtract(thumbnails[rows], 128, dtype=np.float32)
            distances = pixels @ pixels.swapaxes(1, 2)
            squares = distances.diagonal(axis1=1, axis2=2).copy()
            contrasts = squares - pixels.sum(axis=2).astype(np.float64) ** 2 / pixels.shape[2]
            distances *= -2
            distances += squares[:, :, None]
            distances += squares[:, None, :]
            # Strictly less, so that blank images, which have no contrast, are never each other's copies.
            is_near = distances < (NEAR_SHARE**2 * contrasts).astype(np.float32)[:, :, None]
            leaf, one, other = np.unravel_index(np.flatnonzero(is_near), is_near.shape)
            first, second = rows[leaf, one], rows[leaf, other]
            first, second = first[first != second], second[first != second]
            if len(first):
                yield np.concatenate([first, second]), np.concatenate([second, first])


def connected(roots: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Joins the sets of `first` and `second`, pair by pair. `roots` holds the least member of each one's set."""
    ends = np.concatenate([first, np.arange(len(roots))]), np.concatenate([second, roots])
    sets = csgraph.connected_components(coo_array((np.ones(len(ends[0])), ends), (len(roots),) * 2), directed=False)[1]
    return np.asarray(np.unique(sets, return_index=True)[1][sets])


def _leaves(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """[leaf, its rows] for each tree."""
    count = len(thumbnails)
    if count <= ALL_PAIRS_UP_TO:
        yield np.arange(count)[None]
        return
    depth = ((count - 1) // LEAF).bit_length()
    for tree in range(TREES):
        # Constant over 2x2 pixels: images differ in their broad shapes, and copies in their fine noise.
        bits = np.frombuffer(random.Random(tree).randbytes(64 * depth), np.uint8).reshape(8, 8, depth) & 1
        directions = (bits.astype(np.float32) * 2 - 1).repeat(2, axis=0).repeat(2, axis=1).reshape(256, depth)
        parts = (thumbnails[first : first + ROWS_AT_ONCE] for first in range(0, count, ROWS_AT_ONCE))
        heights = np.concatenate([(part.astype(np.float32) @ directions).astype(np.int32) for part in parts])
        nodes = np.arange(-(-count // 2**depth) * 2**depth)[None] % count  # A few twice, so that halves are equal.
        for level in range(depth):
            half = nodes.shape[1] // 2
            keys = heights[nodes, level].astype(np.int64) * count + nodes  # With no ties.
            nodes = (np.partition(keys, half, axis=1) % count).reshape(-1, half)
        yield nodes
