"""What `photos` does with its out-of-fold predictions, on a tiny random backbone."""

import csv
from pathlib import Path

import numpy as np
import pytest

import shardline
from configs.loader import load_config
from pipeline.artifacts import evaluations, outcomes, places
from pipeline.fields import Image, Labels
from pipeline.schema import Schema
from pipeline.tasks.classification.metrics import SeveralLabels
from tests.pipeline.preparation.test_siblings import scene
from tests.support import backbones
from tests.support.commands import call, run_here, task
from tests.support.photos import class_folders, small, tinted
from tests.support.pictures import write
from tests.support.tiny import state
from trainer.learning.built_model import BuiltModel


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    return run_here(monkeypatch)


def run(*flags):
    return call("pipeline.run", *small(), "--set=train.evaluate_every=0", "--source=source", "--root=root", *flags)


def table(name):
    return list(csv.DictReader(Path(places.find_run("root"), name).read_text().splitlines()))


def overlapping(count):
    """Two classes that a tint tells apart only mostly."""
    tints = np.random.default_rng(0).normal(size=count) * 12 + np.arange(count) % 2 * 30
    files = {
        f"{'ab'[n % 2]}/{n}.png": np.uint8(np.clip(scene(n) + np.array([tint, 0, 0]), 0, 255))
        for n, tint in enumerate(tints)
    }
    write("source", files)


def test_meaningless_labels_on_siblings_are_refused_and_the_flattering_score_is_shown():
    noise = np.random.default_rng(0).integers(0, 14, (24, 5, 32, 32, 3), np.uint8)
    write(
        "source", {f"{n % 2}/{(5 * n + k) * 37 % 120}.png": scene(n) + noise[n, k] for n in range(24) for k in range(5)}
    )
    run().refused("does not beat its baseline", "It recognizes siblings", code=4)
    found = evaluations.read(places.find_run("root"))
    assert (found.split, found.folds, found.examples, found.groups) == ("val", 5, 120, 24)
    assert found.metrics["accuracy"] < 0.7 < 0.8 < found.ungrouped.metrics["accuracy"]
    assert all(text in Path("root/report.html").read_text() for text in (found.flattery, 'alt="Siblings"'))


@pytest.mark.slow
def test_every_example_is_scored_and_learned_and_the_next_model_is_compared_on_them_all():
    class_folders("source", train=(20, 20, 20))
    Path("source/train/blue/wrong.jpg").write_bytes(tinted(999, "red"))
    assert "By 5-fold cross-validation (61 examples" in run().succeeded().text
    rows = {row["file"]: row for row in table("examples.csv")}
    assert len(rows) == 61 and float(rows["train/blue/wrong.jpg"]["p(red)"]) > 0.8
    assert [row["file"] for row in table("suspects.csv")] == ["train/blue/wrong.jpg"]
    strange = np.random.default_rng(0).integers(0, 2, (32, 32, 3), np.uint8) * 255
    outputs = shardline.load("root").predict([strange, strange * 0, *Path("source").rglob("*.jpg")])
    assert outputs["unfamiliar"][:2].all() and outputs["unfamiliar"][2:].mean() < 0.05
    Path("source/train/blue/wrong.jpg").rename("source/train/red/wrong.jpg")
    Path("source/train/red/new.jpg").write_bytes(tinted(998, "red"))
    assert "served as version 2" in run().succeeded().text
    comparison = outcomes.Outcome.load("root").comparison
    assert comparison["examples"] == 62 and comparison["served"]["accuracy"] > 0.95
    # The served export has learned these labels by heart, and only its stored predictions show how little that is.
    write("source", {f"train/{('red', 'blue')[n % 2]}/x{n}.png": scene(n) for n in range(30)})
    run("--set=gate.compare=false", "--set=data.siblings=none").succeeded()
    run("--set=model.class_balance=0.9", "--set=data.siblings=none").succeeded()
    comparison = outcomes.Outcome.load("root").comparison
    assert comparison["served"]["accuracy"] == pytest.approx(comparison["candidate"]["accuracy"], abs=0.04)
    assert comparison["served"]["accuracy"] < 0.93


@pytest.mark.full
def test_an_operating_point_is_served_with_its_cost_and_trains_nothing_again():
    overlapping(240)
    run().succeeded()
    weights, plain = state(places.find_run("root")), evaluations.read(places.find_run("root"))
    said = run("--set=operating_point.least_recall.b=0.99", "--formats=onnx").succeeded().text
    assert "served as version 2" in said and "too few to show that rate: it takes 299" in said
    (target,) = evaluations.read(places.find_run("root")).targets
    assert plain.classes[1].metrics["recall"] < 0.95 < target.metrics["recall of b"] and target.cost_share > 0.2
    assert shardline.load("root").predict([*Path("source/b").iterdir()])["class_name"].count("b") >= 119

    run("--set=operating_point.least_precision=0.95").succeeded()
    (target,) = evaluations.read(places.find_run("root")).targets
    assert target.metrics["precision"] > max(0.92, plain.metrics["accuracy"]) and 0.05 < target.cost_share < 0.9
    call("trainer.predict", "--model=root", "--input=source", "--output_dir=out").succeeded()
    rows = list(csv.DictReader(Path("out/predictions.csv").read_text().splitlines()))
    assert {(row["class"], row["unsure"]) for row in rows} == {("a", "false"), ("b", "false"), ("unsure", "true")}
    assert len([*Path("root/model").iterdir()]) == 1
    assert all((value == weights[key]).all() for key, value in state(places.find_run("root")).items())
    run("--set=operating_point.least_recall.c=0.9").refused("names c, which is no class")


@pytest.mark.slow
def test_a_warm_start_leaves_the_folds_heads_cold():
    overlapping(40)
    flags = [*small(), "--source=source", "--mode=train", "--set=train.evaluate_every=0"]
    task(*flags, "--model_dir=first").succeeded()
    slowly = ["--train_steps=1", "--set=optimizers.main.learning_rate=1e-9"]
    task(*flags, "--model_dir=second", "--warm_start=first", *slowly).succeeded()
    sizes = {key: np.abs(value).max() for key, value in state("second").items()}
    assert sizes["weights/heads/00/fold_kernel"] < 1e-6 < 0.01 < sizes["weights/heads/00/kernel"]


def test_thresholds_are_not_scored_on_the_examples_that_chose_them():
    """Scored on those, this F1 would read 0.2 too high."""
    config = load_config("photos_finetune", [f"model.backbone={backbones.dinov2('backbone')}", "data.size=32"])
    schema = Schema(
        "classes", {"image": Image((32, 32, 3), "uint8"), "labels": Labels((60,))}, classes=(*map(str, range(60)),)
    )
    model, generator = BuiltModel(config, schema).model, np.random.RandomState(0)

    def drawn(count):
        truth = generator.uniform(size=(count, 60)) < 0.15
        logits = np.float32(generator.normal(size=truth.shape) + 1.3 * truth - 2)
        return {"labels": np.float32(truth), "probabilities": 1 / (1 + np.exp(-logits))}, logits

    def f1(batch):
        measure = SeveralLabels(schema.classes)
        return measure.values(measure.keep(batch))["macro_f1"]

    (val, logits), (new, new_logits) = drawn(40), drawn(2000)
    held = model.calibrate(lambda: iter([val | {"fold": np.arange(40) % 5, "group": np.arange(40)}]))
    truth, flattered = (
        f1(own | {n: v.numpy() for n, v in model._decide(z).items()}) for own, z in ((new, new_logits), (val, logits))
    )
    assert flattered > truth + 0.15 and f1(val | held.predictions) == pytest.approx(truth, abs=0.05)
