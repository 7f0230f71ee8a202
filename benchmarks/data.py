"""What the peers share: examples as arrays, and a clock for passes over them."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.dataset import Dataset


def read_split(data_dir: str, most: int | None = None) -> dict[str, np.ndarray]:
    dataset = Dataset.open(data_dir)
    count = min(most or dataset.count("train"), dataset.count("train"))
    arrays = {
        name: np.empty((count, *shape), dataset.schema.input.dtype) for name, shape in dataset.schema.shapes.items()
    }
    arrays |= {"label": np.empty(count, np.int32)} if dataset.schema.classes else {}
    for row, example in enumerate(itertools.islice(dataset.examples("train"), count)):
        for name, array in arrays.items():
            array[row] = example[name]
    return arrays


def time_passes(run_pass: Callable[[], object], count: int) -> dict[str, float]:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        run_pass()
        seconds.append(time.perf_counter() - began)
    return {"later passes (s)": sum(seconds[1:]) / (count - 1), "first pass (s)": seconds[0]}


def draw_photos(folder: Path, numbers: range, side: int) -> None:
    """Synthetic 4:3 JPEGs of smooth colours, in ten classes."""
    for number in numbers:
        colours = Image.fromarray(np.random.default_rng(number).integers(0, 256, (6, 8, 3), np.uint8))
        path = folder / f"class {number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        colours.resize((side * 4 // 3, side), Image.Resampling.BILINEAR).save(path, quality=90)
