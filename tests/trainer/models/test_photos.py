"""The photos presets, on tiny random backbones."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pipeline.files.content_cache import Cache
from pipeline.formats import records
from tests.support import backbones
from tests.support.commands import call, needs_estimator, run_here, task
from tests.support.photos import COLOURS, class_folders, small, tagged, tinted
from tests.support.tiny import assert_close, assert_identical, state
from trainer.evaluating.loaded_export import LoadedExport
from trainer.running import extraction

USUAL = {"train": (12, 12, 12), "val": (3, 3, 3), "test": (4, 4, 4)}


def train(model_dir, *flags, config=None, engine="strategy", mode="train"):
    places = ["--source=source", f"--model_dir={model_dir}"]
    return task(*(config or small()), *places, f"--engine={engine}", f"--mode={mode}", *flags)


def metrics(model_dir):
    return json.loads(Path(model_dir, "metrics.json").read_text())["metrics"]


def features_in(shard):
    stored = map(records.decode_features, records.unframe(shard.read_bytes()))
    return np.array([np.frombuffer(own["features"][0], np.float32) for own in stored])


def predictions(model_dir, folder):
    task(f"--model_dir={model_dir}", "--mode=predict", f"--input={folder}", "--output_dir=out").succeeded()
    return list(csv.DictReader(Path("out/predictions.csv").read_text().splitlines()))


def test_a_run_is_gated_and_served_and_its_original_files_score_as_reported_with_no_backbone_left(monkeypatch):
    run_here(monkeypatch)
    class_folders("source", **USUAL)
    Path("source/val/blue/wrong.jpg").write_bytes(tinted(999, "red"))  # So that the score is not a perfect one.
    call("pipeline.run", *small(), "--source=source", "--root=root").succeeded()
    (model_dir,) = Path("root/model").iterdir()
    assert metrics(model_dir)["accuracy"] == pytest.approx(0.9)
    assert metrics(model_dir)["balanced_accuracy"] == pytest.approx((1 + 1 + 3 / 4) / 3)
    assert metrics(model_dir)["macro_f1"] == pytest.approx((6 / 7 + 1 + 6 / 7) / 3)
    assert {key.split("/")[1] for key in state(model_dir) if "/" in key} == {
        "heads",
        "four_block_heads",
        "familiarity",
        "per_class",
    }
    assert json.loads((model_dir / "metrics.json").read_text())["split"] == "val"
    assert json.loads((model_dir / "evaluations/test/metrics.json").read_text())["examples"] == 12
    suspect = next(csv.DictReader((model_dir / "suspects.csv").read_text().splitlines()))
    assert ("wrong" in suspect["id"], suspect["label"], suspect["suggested"]) == (True, "blue", "red")

    shutil.rmtree("backbone")
    shutil.rmtree(model_dir / "export")
    task(f"--model_dir={model_dir}", "--mode=export").succeeded()
    rows = predictions(model_dir, "source/val")
    of_truth = [float(row[f"p({row['file'].partition('/')[0]})"]) for row in rows]
    assert np.mean([row["file"].startswith(row["class"]) for row in rows]) == pytest.approx(0.9)
    assert -np.log(of_truth).mean() == pytest.approx(metrics(model_dir)["log_loss"], rel=1e-4)


@pytest.mark.slow
def test_features_survive_an_interruption_and_damage_and_are_shared(monkeypatch):
    class_folders("source", **USUAL)
    monkeypatch.setattr(extraction, "EXAMPLES_PER_SHARD", 16)
    put, calls = Cache.put, []

    def put_two(cache, *arguments):
        calls.extend([1] * ("/features-" in cache.folder))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return put(cache, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Cache, "put", put_two)
        train("first").refused("SIGINT arrived", code=75)
    assert "frozen features of 25 images" in train("first").succeeded().text
    assert "frozen features of" not in train("second", "--set=model.penalties=[1]").succeeded().text
    shard = next(Path("runs/datasets").glob("*/features/*/train-*"))
    shard.write_bytes(shard.read_bytes()[:-1])
    train("third").succeeded()
    assert_identical(state("third"), state("first"))
    before = features_in(shard)
    shard.unlink()
    for pack in Path("runs/datasets").glob("*/cache/features-*/*.bin"):
        pack.write_bytes(pack.read_bytes()[::-1])
    train("recomputed").succeeded()
    # They are now in other batches, and some CPUs round the last rows of a small product differently.
    after = [features_in(path) for path in shard.parent.glob("train-*")]
    assert min(np.abs(own - before).max() for own in after if own.shape == before.shape) < 1e-5

    shutil.rmtree("backbone")
    backbones.dinov2("backbone", seed=1)
    assert "frozen features of 45 images" in train("fourth").succeeded().text


@pytest.mark.full
def test_bfloat16_features_are_for_training_alone_and_are_checked(monkeypatch):
    class_folders("source", **USUAL)
    with monkeypatch.context() as patch:
        patch.setattr(extraction, "MOST_ERROR", 1e-6)
        train("rough", "--set=runtime.precision=bfloat16").refused("features are off by", "runtime.precision=float32")
    train("rough", "--set=runtime.precision=bfloat16").succeeded()
    assert "frozen features of 36 images" in train("exact").succeeded().text


@pytest.mark.slow
def test_fine_tuning_resumes_bit_identically_and_needs_the_backbone_no_more():
    class_folders("source", **USUAL)
    config = small("photos_finetune", backbones.resnet, steps=20)
    train("unbroken", config=config).succeeded()
    train("resumed", "--train_steps=7", config=config).succeeded()
    shutil.rmtree("backbone")
    task("--model_dir=resumed", "--mode=train", "--train_steps=20", "--engine=strategy").succeeded()
    assert_identical(state("resumed"), state("unbroken"))


@pytest.mark.slow
def test_new_labels_and_names_cost_no_decoding_no_features_and_no_served_model(monkeypatch):
    run_here(monkeypatch)
    class_folders("source", **USUAL)
    flags = [*small(), "--source=source", "--root=root"]
    call("pipeline.run", *flags).succeeded()
    Path("source/train/red/0.jpg").rename("source/train/blue/renamed.jpg")
    Path("source/train/red/new.jpg").write_bytes(tinted(999, "red"))
    serve = LoadedExport.serve

    def serve_none_of_the_old(export, inputs):
        assert "serving" not in export.folder
        return serve(export, inputs)

    monkeypatch.setattr(LoadedExport, "serve", serve_none_of_the_old)
    text = call("pipeline.run", *flags).succeeded().text
    assert "57 of 58 examples were decoded before" in text and "frozen features of 1 images" in text
    assert "served as version 2" in text and "Example by example" in text
    call("pipeline.clean", "--root=root", "--yes").succeeded()
    assert "frozen features of" not in call("pipeline.run", *flags, "--set=data.seed=1").succeeded().text


@pytest.mark.full
@needs_estimator
@pytest.mark.parametrize("backbone", [backbones.dinov2, backbones.resnet])
def test_fine_tuning_moves_the_later_layers_alone_and_alike_on_both_engines(backbone):
    class_folders("source", **USUAL)
    config = small("photos_finetune", backbone, steps=20)
    steady = [
        f"--set=optimizers.{n}.{key}" for n in ("backbone", "head") for key in ("epsilon=1e-3", "learning_rate=0.01")
    ]
    flags = [*steady, "--set=model.frozen_share=0.5"]
    train("early", *flags, "--train_steps=1", config=config).succeeded()
    for engine in ("estimator", "strategy"):
        train(engine, *flags, config=config, engine=engine, mode="all").succeeded()
    train("whole", *steady, "--set=model.frozen_share=0", "--train_steps=1", config=config).succeeded()
    early, late = state("early"), state("strategy")
    assert_close(state("estimator"), late)
    assert early.keys() < state("whole").keys()
    assert not any("moving" in key or "running" in key for key in late)
    assert all((late[key] != early[key]).any() for key in late if key.startswith("weights/classifier"))
    assert metrics("strategy")["accuracy"] > 0.8


@pytest.mark.slow
def test_several_labels_get_thresholds_from_val_and_lists_in_the_export_and_the_table():
    truth = tagged("source", 70)
    train("run", "--set=data.val_fraction=0.3", mode="all").succeeded()
    assert min(metrics("run")[name] for name in ("mean_average_precision", "macro_f1", "micro_f1")) > 0.9
    names = list(truth)
    files = tf.constant([Path("source/images", name).read_bytes() for name in names])
    served = tf.saved_model.load("run/export/1").signatures["encoded"](image_bytes=files)
    lists = [{name.decode() for name in row if name} for row in served["class_names"].numpy()]
    assert np.mean([own == set(truth[name]) for name, own in zip(names, lists, strict=True)]) > 0.85
    cells = {row["file"]: row["labels"] for row in predictions("run", "source/images")}
    assert [{colour for colour in COLOURS if colour in cells[name]} for name in names] == lists

    # The export applies what was stored for its step, and nothing else.
    step = json.loads(Path("run/metrics.json").read_text())["step"]
    path = Path(f"run/calibrations/{step}.json")
    stored = json.loads(path.read_text())
    key = next(key for key in stored["values"] if key.endswith("thresholds"))
    path.write_text(json.dumps(stored | {"values": stored["values"] | {key: [0, 2, 2]}}))
    task("--model_dir=run", "--mode=export").succeeded()
    chosen = tf.saved_model.load("run/export/2").signatures["encoded"](image_bytes=files)["chosen"]
    assert chosen.numpy().mean(axis=0).tolist() == [1, 0, 0]
    path.unlink()
    task("--model_dir=run", "--mode=export").refused("has not been evaluated", "--mode=eval")
    task("--config=images", "--source=source", "--model_dir=other").refused("--config=photos")


@pytest.mark.full
def test_a_rare_class_gets_more_of_its_due_than_without_class_balance():
    class_folders("source", train=(100, 100, 2), val=(10, 10, 10))
    losses = []
    for balance in (0, 1):
        train(f"run{balance}", f"--set=model.class_balance={balance}", mode="all").succeeded()
        losses.append(
            -np.log([float(row["p(blue)"]) for row in predictions(f"run{balance}", "source/val/blue")]).mean()
        )
    assert losses[1] < losses[0] / 2
    assert metrics("run1")["balanced_accuracy"] > 0.9


@pytest.mark.slow
def test_without_val_the_test_split_chooses_nothing():
    class_folders("source", train=(3, 3, 3), test=(2, 2, 2))
    train("run", "--set=data.val_fraction=0", "--set=model.folds=0", mode="all").succeeded()
    assert json.loads(Path("run/metrics.json").read_text())["step"] == 60
    defaults = state("run")
    calibrated = json.loads(Path("run/calibrations/60.json").read_text())["values"]
    assert calibrated and calibrated == {key: defaults[key].tolist() for key in calibrated}


def test_augmenting_frozen_features_is_refused():
    train("run", "--set=augment.flip_horizontal=true").refused("photos_finetune")
