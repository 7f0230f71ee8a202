"""A picture of what training is fed, taken from the same stream that feeds it."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from configs.schema import Config
from pipeline.dataset import Dataset, Schema
from pipeline.formats import images, sheets
from pipeline.preparation.summary import name_labels, paint_mask
from trainer.inputs.recipe import Recipe
from trainer.inputs.streams import training_stream


def draw_fed_examples(dataset: Dataset, config: Config, side: int) -> bytes:
    recipe = Recipe(
        config, dataset.schema, config.train.batch_size or config.train.batch_per_replica, host_has_xla=False
    )
    recipe.check_batch_fits()
    cells = list(itertools.islice(_cells(dataset, recipe), side * side))
    rows = [cells[first : first + side] for first in range(0, len(cells), side)]
    return sheets.draw_sheet(
        [[picture for picture, _ in row] for row in rows],
        title=f"{config.name}: the first {len(cells)} examples, as the model is fed them",
        captions=[[caption for _, caption in row] for row in rows],
    )


def _cells(dataset: Dataset, recipe: Recipe) -> Iterator[tuple[np.ndarray, str]]:
    for step, batch in enumerate(training_stream(dataset, recipe, 0).as_numpy_iterator(), 1):
        for row in range(recipe.batch_size):
            yield _cell({name: value[row] for name, value in batch.items()}, recipe.schema, step)


def _cell(example: dict[str, Any], schema: Schema, step: int) -> tuple[np.ndarray, str]:
    if "label" in schema.kinds or "labels" in schema.kinds:
        labels = [example["label"]] if "label" in schema.kinds else np.flatnonzero(example["labels"]).tolist()
        return example[schema.input_field], name_labels(labels, schema)
    if schema.holds_images:
        parts = [paint_mask(example[n], schema) if schema.kinds[n] == "mask" else example[n] for n in schema.shapes]
        halves = [np.asarray(images.to_pillow(part).convert("RGB")) for part in parts]
        return np.concatenate(halves, axis=1), f"step {step}: {', '.join(schema.shapes)}"
    rows, columns = example["input"].astype(int)
    dots = np.ones((19, 19, 1), np.float32)  # A product, as that many rows and columns of dots.
    dots[1 : 2 * rows : 2, 1 : 2 * columns : 2] = 0
    return dots, f"{rows} x {columns} = {example['target'][0]:g}"
