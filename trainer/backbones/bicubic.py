"""PyTorch's bicubic resizing, which differs from TensorFlow's and Pillow's, for position embeddings."""

import numpy as np


def resize(grid: np.ndarray, rows: int, columns: int, *, antialias: bool) -> np.ndarray:
    """From [rows, columns, width] to the same at another size."""
    down, across = _mixing(grid.shape[0], rows, antialias), _mixing(grid.shape[1], columns, antialias)
    return np.einsum("ri,cj,ijw->rcw", down, across, grid, optimize=True).astype(np.float32)


def _mixing(old: int, new: int, antialias: bool) -> np.ndarray:
    """[new, old]: how much of each old place goes into each new one."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:  # The curve widens with the step, and what falls outside is left out.
        shares = _cubic((np.arange(old) - centres) / max(old / new, 1), slope=-0.5)
        return shares / shares.sum(axis=1, keepdims=True)
    places = np.arange(-2, old + 2)  # Beyond an edge, the edge is repeated.
    return _cubic(places - centres, slope=-0.75) @ np.eye(old)[places.clip(0, old - 1)]


def _cubic(offsets: np.ndarray, slope: float) -> np.ndarray:
    """Keys's kernel (1981), with this slope at a distance of 1."""
    distance = np.abs(offsets)
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
