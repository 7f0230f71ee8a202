import types

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from configs.loader import load_config
from pipeline.dataset import Dataset, Shard
from tests.support.pictures import examples
from trainer.engines.loops import ResidentData
from trainer.inputs.order import Order
from trainer.inputs.recipe import Recipe
from trainer.inputs.streams import training_stream

CONFIG = load_config("demo", ["train.shuffle_megabytes=1"])


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.sampled_from([1, 2**16]), st.integers(0, 200))
def test_each_epoch_has_every_example_once_wherever_reading_starts(counts, example_bytes, first):
    dataset = types.SimpleNamespace(shards=lambda _: [Shard("", n, n * example_bytes, "", "") for n in counts])
    total = sum(counts)
    indices, epochs = Order(dataset, CONFIG).take(0, 200 + 3 * total)
    for epoch in range(3):
        assert sorted(indices[epochs == epoch]) == list(range(total))
    np.testing.assert_array_equal(Order(dataset, CONFIG).take(first, 7)[0], indices[first : first + 7])


def test_a_plan_is_right_whether_or_not_it_was_foreseen(tiny):
    dataset, config = Dataset.open(tiny.data("autoencoder")), load_config(str(tiny.config("autoencoder")))
    resident = ResidentData(dataset, Recipe(config, dataset.schema, 8))
    for step, count in ((0, 2), (2, 2), (4, 3), (7, 3), (10, 1), (3, 1)):
        expected = Order(dataset, config).take(step * 8, count * 8)[0]
        np.testing.assert_array_equal(resident.plan(step, count)[:count, 0].ravel(), expected)


def test_a_stream_that_starts_very_late_rereads_only_its_epoch(tiny):
    """Reading the steps before this one would take days."""
    step, dataset = 2**30, Dataset.open(tiny.data("autoencoder"))
    config = load_config(str(tiny.config("autoencoder")), ["train.shuffle_megabytes=0.01"])
    stored = np.stack([example["image"] for example in examples("train", dataset.folder).values()])
    batch = next(iter(training_stream(dataset, Recipe(config, dataset.schema, 8), step)))
    np.testing.assert_allclose(batch["image"], stored[Order(dataset, config).take(step * 8, 8)[0]] / 255, atol=1e-6)


def test_alternating_flips_show_each_example_both_ways_in_two_epochs(tiny):
    dataset = Dataset.open(tiny.data("fast_convnet"))
    config = load_config(str(tiny.config("fast_convnet")), ["augment.shift_pixels=0", "augment.cutout_pixels=0"])
    recipe = Recipe(config, dataset.schema, dataset.count("train"))
    first, second = (batch["image"].numpy() for batch in training_stream(dataset, recipe, 0).take(2))
    assert {image.tobytes() for image in first[:, :, ::-1]} == {image.tobytes() for image in second}
