import json
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import suite, tables
from configs.loader import load_config
from tests.support.commands import call
from tests.support.presets import shrunk
from tests.support.schemas import schema_for
from trainer import randomness
from trainer.learning.built_model import BuiltModel
from trainer.models import detection_losses, sharp
from trainer.models.detection_head import BoxHead

SMALL = {
    "times_table": [],
    "mnist_autoencoder": [],
    "cifar10_cnn": [],
    "facades": ["data.size=32", "model.width=4", "model.levels=5", "model.dropout=0"],
}


@pytest.mark.full
@pytest.mark.parametrize("preset", SMALL)
def test_pytorch_computes_the_same_loss_from_the_same_weights(preset):
    torch = pytest.importorskip("torch", reason="PyTorch comes with the benchmarks extra")
    from benchmarks import torch_models

    config, random = load_config(preset, SMALL[preset]), np.random.default_rng(0)
    schema = schema_for(config.data, classes="0123456789" * (config.data.kind == "classes"))
    ours, theirs = BuiltModel(config, schema), torch_models.build(config)
    # Large enough that every layer shows in the loss.
    weights = {
        k: random.normal(0, (2 / np.prod(v.shape[:-1])) ** 0.5 if v.ndim > 1 else 0.3, v.shape).astype("f")
        for k, v in ours.values().items()
    }
    ours.load(weights)
    for parameter, value in zip(theirs.parameters(), weights.values(), strict=True):
        value = value.transpose(3, 2, 0, 1) if value.ndim == 4 else value.T
        assert parameter.shape == value.shape
        parameter.data = torch.from_numpy(value.copy())
    batch = {name: random.random((4, *shape), np.float32) for name, shape in schema.shapes.items()} | {
        "label": np.arange(4)
    }
    expected = ours.losses({**tf.nest.map_structure(tf.constant, batch), "key": tf.range(4)})
    found = theirs({name: torch.from_numpy(x.transpose(0, 3, 1, 2) if x.ndim == 4 else x) for name, x in batch.items()})
    for name, loss in found.items():
        assert loss.item() == pytest.approx(float(expected[name]), rel=1e-4)


def made_in_order(built, *networks):
    """Random weights for those that train, in PyTorch's layout."""
    random, found = np.random.default_rng(0), []
    weights = [v for key, v in built.variables.items() if key.split("/")[1] in networks and v.trainable]
    for weight in sorted(weights, key=lambda weight: int(weight._unique_id.rpartition("_")[2])):
        value = random.normal(0, np.prod(weight.shape[:-1]) ** -0.5 / 2, weight.shape).astype("f")
        weight.assign(value * ("strength" not in weight.name))  # The two draw other noise.
        found.append(weight.numpy().transpose(3, 2, 0, 1) if value.ndim == 4 else weight.numpy().T)
    return found


def by_channel(value, side, axis=0, first=0):
    """PyTorch folds a block of pixels into channels one channel at a time, and TensorFlow one pixel at a time."""
    order = np.arange(value.shape[axis] - first).reshape(side**2, -1).T.ravel()
    return value.take(np.concatenate([np.arange(first), first + order]), axis)


def hand_over(torch, parameters, values):
    for parameter, value in zip(parameters, values, strict=True):
        assert parameter.shape == value.shape
        parameter.data = torch.from_numpy(value.astype("f"))


@pytest.mark.full
def test_pytorchs_masks_decoder_computes_the_same_loss():
    torch = pytest.importorskip("torch", reason="PyTorch comes with the benchmarks extra")
    from benchmarks.torch_masks import Masks

    config, random = shrunk("masks", "model.dropout=0"), np.random.default_rng(0)
    ours = BuiltModel(config, schema_for(config.data.model_copy(update={"size": (48, 64)}), "abc"))
    features, image = (
        random.normal(size=(2, *shape)).astype("f")
        for shape in ((*ours.model.grid.size, ours.model.depth), (48, 64, 3))
    )
    mask, theirs = random.integers(0, 4, (2, 48, 64)), Masks(config.model, features.shape[3], 3)
    values = made_in_order(ours, *ours.model.head.networks)
    values = values[-2:] + values[:-2]
    for place in (0, 1, 8, 9, 10):  # The head's and the corners'.
        values[place] = by_channel(values[place], 2)
    hand_over(torch, theirs.parameters(), values)
    expected = ours.model.pixel_losses(ours.model.head.scores(features, tf.constant(image), training=True), mask)
    batch = {"features": features.transpose(0, 3, 1, 2), "image": image.transpose(0, 3, 1, 2), "mask": mask}
    found = theirs({name: torch.from_numpy(value) for name, value in batch.items()})
    assert found["loss"].item() == pytest.approx(float(expected["loss"]), rel=1e-4)


@pytest.mark.full
def test_pytorchs_detection_head_computes_the_same_loss(monkeypatch):
    torch = pytest.importorskip("torch", reason="PyTorch comes with the benchmarks extra")
    from benchmarks.torch_detection import Detection

    config, random = shrunk("detection", "model.dropout=0", "model.width=16"), np.random.default_rng(0)
    head, theirs = BoxHead(5, 3, 2, 16, 0), Detection(config.model, 5, 2)
    values = []
    for weight in (weight for network in head.networks.values() for weight in network.trainable_weights):
        weight.assign(value := random.normal(0, np.prod(weight.shape[:-1]) ** -0.5, weight.shape).astype("f"))
        values.append(value.transpose(3, 2, 0, 1) if value.ndim == 4 else value)
    values[18:21] = [by_channel(value, 2) for value in values[18:21]]  # The corners'.
    hand_over(torch, theirs.parameters(), values)
    features, image = (random.normal(size=(2, *shape)).astype("f") for shape in ((4, 6, 5), (56, 84, 3)))
    truth = np.float32([[[5, 6, 40, 45, 0, 1], [42, 9, 80, 50, 1, 1]], [[20, 8, 63, 51, 1, 1], [0] * 6]])
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.5))
    middle = types.SimpleNamespace(uniform=lambda shape, low=0, high=1: tf.fill((2, *shape), (low + high) / 2))
    with randomness.using(middle):
        found = head.propose(tf.constant(features), tf.constant(image), training=True)
        expected = detection_losses.losses(head, found, tf.constant(truth), (56, 84))
    batch = {"features": features.transpose(0, 3, 1, 2), "image": image.transpose(0, 3, 1, 2), "boxes": truth}
    found = theirs({name: torch.from_numpy(value) for name, value in batch.items()})
    assert found["loss"].item() == pytest.approx(float(expected["loss"]), rel=1e-4)


@pytest.mark.full
def test_pytorchs_sharp_model_computes_the_same_losses(monkeypatch):
    torch = pytest.importorskip("torch", reason="PyTorch comes with the benchmarks extra")
    from benchmarks.torch_sharp import Sharp

    config, random = shrunk("facades_sharp", "model.window=null"), np.random.default_rng(0)
    ours, theirs = BuiltModel(config, schema_for(config.data)), Sharp(config.model, (8, 8, 16), 1)
    monkeypatch.setattr(sharp, "_random_windows", lambda pictures, size: [x[:, : size[0], : size[1]] for x in pictures])
    ours.model.palette.mean.assign(theirs.usual.numpy())
    values = made_in_order(ours, "generator")
    hand_over(torch, theirs.generator.parameters(), values[:-3] + [by_channel(value, 2) for value in values[-3:]])
    values = made_in_order(ours, "discriminator")
    for place, depth in ((0, 8), (6, 8), (12, 16)):
        values[place] = by_channel(values[place], 4, 1, depth)
    hand_over(torch, theirs.discriminator.parameters(), values)
    backbone = ours.model.networks["features"]
    monkeypatch.setattr(  # The frozen part is ResNet's on both sides, which tests/trainer/backbones compares.
        theirs,
        "_features",
        lambda x: [
            torch.from_numpy(m.numpy()).permute(0, 3, 1, 2) for m in backbone(x.detach().permute(0, 2, 3, 1).numpy())
        ],
    )
    batch = {name: random.random((2, 48, 48, 3), np.float32) for name in ("input", "target")}
    expected = ours.losses({**tf.nest.map_structure(tf.constant, batch), "key": tf.range(2)})
    for name, loss in theirs({name: torch.from_numpy(x).permute(0, 3, 1, 2) for name, x in batch.items()}).items():
        assert loss.item() == pytest.approx(float(expected[name]), rel=1e-4)


def test_speed_is_against_the_baselines_best_row_whichever_way_the_unit_runs():
    for column, expected in (("ms a step", 2), ("examples/s", 0.25)):
        samples = {"ours": {column: [9, 1, 0.5]}, "peer, a": {column: [2]}, "peer, b": {column: [4]}}
        assert tables.speed_ups(samples, "peer")["ours"] == expected
        assert "| ours | 1 | 0.5 to 9 |" in tables.table(samples, "peer")


@pytest.mark.full
def test_a_run_writes_json_a_table_and_a_chart_and_names_who_could_not_run(monkeypatch):
    real = suite.BENCHMARKS["times_table"]

    def shortened(bench):
        trial = next(trial for trial in real(bench).trials if "strategy" in trial.arguments["row"])
        return suite.Benchmark("Short", [trial, trial._replace(needs=("an_absent_peer",))])

    monkeypatch.setitem(suite.BENCHMARKS, "times_table", shortened)
    assert "It needs an_absent_peer" in call("benchmarks.run", "times_table", "--rounds=1").succeeded().text
    assert {path.suffix for path in Path("runs/benchmarks").glob("times_table.*")} == {".json", ".md", ".png"}
    samples = json.loads(Path("runs/benchmarks/times_table.json").read_text())["samples"]["Shardline, strategy"]
    assert samples["examples/s"][0] * samples["ms a step"][0] == pytest.approx(81_000)
    call("benchmarks.run", "facade").refused("Did you mean facades?")
