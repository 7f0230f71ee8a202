"""What a final evaluation stores, checked against the dataset and the table of examples."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline.artifacts import evaluations
from pipeline.dataset import read_examples
from tests.support.commands import task
from tests.support.photos import COLOURS, tinted
from tests.support.pictures import write
from tests.support.tiny import CLASS_DATA, COMMON, KINDS, STEADY


def column(model_dir, split, name):
    table = Path(evaluations.folder(str(model_dir), split), evaluations.EXAMPLES).read_text()
    return np.array([float(row[name]) for row in csv.DictReader(table.splitlines())])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_gets_examples_intervals_and_a_baseline(tiny, kind):
    model_dir = tiny.exported(kind)
    found = evaluations.read(str(model_dir))
    rows = list(csv.DictReader((model_dir / "examples.csv").read_text().splitlines()))
    ids = [example["id"] for example in read_examples(tiny.data(kind), found.split)]
    assert [row["id"] for row in rows] == [name.replace("=cold", "'=cold") for name in ids]  # No formulas.
    assert found == evaluations.read(str(model_dir), found.split)
    assert found.baseline[found.ranking_metric] is not None
    assert all(found.intervals[name][0] <= value <= found.intervals[name][1] for name, value in found.metrics.items())
    assert column(model_dir, found.split, found.slice_metric).mean() == pytest.approx(found.metrics[found.slice_metric])
    assert {exhibit.id for exhibit in evaluations.read_mistakes(str(model_dir), found.split).exhibits} <= set(ids)


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_pairs_are_set_against_the_better_of_the_mean_picture_and_their_input(tiny):
    model_dir, data_dir = tiny.exported("pix2pix"), tiny.data("pix2pix")
    found = evaluations.read(str(model_dir))
    inputs, targets = (
        np.array([e[name] for e in read_examples(data_dir, "val")]) / 255 for name in ("input", "target")
    )
    mean = np.mean([example["target"] for example in read_examples(data_dir, "train")], axis=0) / 255
    errors = {
        "the mean image": np.abs(targets - mean).mean(),
        "the identity": np.abs(targets - inputs).mean(),
    }
    assert {name: metrics["l1"] for name, metrics in found.baselines.items()} == pytest.approx(errors, rel=1e-4)
    assert found.baseline_names["l1"] == min(errors, key=errors.get)
    assert found.baseline["psnr"] == max(metrics["psnr"] for metrics in found.baselines.values())
    worst = evaluations.read_mistakes(str(model_dir), "val").exhibits[0]
    assert worst.value == pytest.approx(column(model_dir, "val", "l1").max())
    assert [picture.role for picture in worst.pictures] == ["input", "prediction", "truth"]


@pytest.mark.slow
@pytest.mark.xdist_group("autoencoder")
def test_an_autoencoder_is_not_set_against_its_own_input(tiny):
    assert list(evaluations.read(str(tiny.exported("autoencoder"))).baselines) == ["the mean image"]


@pytest.mark.slow
def test_the_weak_site_is_named_and_val_and_test_keep_their_own_results(tiny):
    """In the south, half of the held-out photos carry the next colour's label."""
    table = [["file", "label", "split", "site"]]
    for n in range(72):
        split, site = ("train", "val", "test")[n // 24], "south" if n % 4 == 0 else "=north"
        is_wrong = split != "train" and n % 8 == 0
        write("source", {f"{n}.jpg": tinted(n, COLOURS[n % 3])})
        table.append([f"{n}.jpg", COLOURS[(n + is_wrong) % 3], split, site])
    with open("source/labels.csv", "w", newline="") as file:
        csv.writer(file).writerows(table)
    flags = [f"--config={tiny.config('fast_convnet')}", "--source=source", "--model_dir=run", "--engine=strategy"]
    flags += ["--set=evaluate.closing_test=true", "--set=data.label_column=label", "--set=schedule.total_steps=96"]
    text = task(*flags).succeeded().text
    val = evaluations.read("run")
    assert (val.split, val.metrics["accuracy"], val.baseline["accuracy"]) == ("val", 21 / 24, pytest.approx(1 / 3))
    assert "accuracy 0.88 (0.69 to 0.96)" in text and "0.875" not in text
    assert "Worst slice: site=south, with accuracy 0.5 (0.2 to 0.8) on 6 examples" in text
    for by in ("class", "size", "site"):
        assert sum(part.examples for part in val.slices if part.by == by) == 24
    assert val.find_slice("site==north").intervals["accuracy"] == pytest.approx((0.824, 1), abs=1e-3)
    assert {(pair.truth, pair.prediction) for pair in val.confused} == {
        (COLOURS[(n + 1) % 3], COLOURS[n]) for n in range(3)
    }
    assert [score.metrics for score in val.classes] == [{"precision": 7 / 8, "recall": 7 / 8}] * 3
    assert evaluations.read_mistakes("run", "val").total == 3
    assert evaluations.read_final_test("run", val).examples == 24

    written = Path("run/evaluations/test/examples.csv").stat().st_mtime_ns
    task(*flags).succeeded()
    assert Path("run/evaluations/test/examples.csv").stat().st_mtime_ns == written
    assert evaluations.read("run") == val

    shutil.rmtree("run/evaluations/test")
    task("--model_dir=run", "--mode=eval", "--split=test", "--engine=strategy").succeeded()
    assert json.loads(Path("run/metrics.json").read_text())["split"] == "test"
    assert Path("run/examples.csv").read_bytes() == Path("run/evaluations/test/examples.csv").read_bytes()
    assert evaluations.read("run", "val") == val


OWN_MODEL = """
import keras
import tensorflow as tf
from trainer.model import Model, Summary

class Stubborn(Model):
    ranking_metric, higher_is_better = "points", True

    def build(self):
        return {"all": keras.Sequential([keras.Input((12, 12, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])}

    def losses(self, batch):
        return {"loss": tf.reduce_mean(self.networks["all"](batch["image"]) ** 2)}

    def predict(self, inputs):
        last = tf.fill(tf.shape(inputs)[:1], 2)
        return {"probabilities": tf.one_hot(last, 3), "label": last}

    def metrics(self, batch, predictions):
        return {"hit": tf.equal(tf.argmax(predictions["probabilities"], 1, tf.int32), batch["label"])}

    def summarize(self, results):
        return Summary({"points": sum(batch["metrics/hit"].sum() for batch in results.batches)})
"""


@pytest.mark.slow
@pytest.mark.xdist_group("convnet")
def test_a_users_model_that_knows_nothing_only_ties_with_its_baseline(tiny):
    """It ranks by a number from summarize(), and has an output with the truth's name."""
    Path("own.py").write_text(OWN_MODEL)
    config = {"data": CLASS_DATA | {"kind": "classes"}, "model": {"name": "own.py:Stubborn"}, **COMMON}
    Path("own.yaml").write_text(json.dumps(config | {"optimizers": {"main": {"name": "adam", **STEADY}}}))
    flags = ["--model_dir=run", f"--data_dir={tiny.data('convnet')}", "--engine=strategy"]
    task("--config=own.yaml", "--mode=train", "--train_steps=1", *flags).succeeded()
    task("--mode=eval", *flags).succeeded()
    found = evaluations.read("run")
    assert found.metrics == found.baseline == {"hit": pytest.approx(1 / 3), "points": 7}
    assert [score.metrics["recall"] for score in found.classes] == [0, 0, 1]
    assert (list(found.intervals), found.worst_slice) == (["hit"], None)
