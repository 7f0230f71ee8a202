"""An image of what training is fed, taken from the same stream that feeds it."""

import itertools
from collections.abc import Iterator

import numpy as np

from configs.schema import Config
from pipeline import tasks
from pipeline.dataset import Dataset
from pipeline.formats import sheets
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
    task = tasks.find(recipe.schema)
    for step, batch in enumerate(training_stream(dataset, recipe, 0).as_numpy_iterator(), 1):
        for row in range(recipe.batch_size):
            drawn, caption = task.present_example({name: value[row] for name, value in batch.items()})
            parts = [np.broadcast_to(pixels, (*pixels.shape[:2], 3)) for pixels in drawn.values()]
            yield np.concatenate(parts, axis=1), caption or f"step {step}: {', '.join(drawn)}"
