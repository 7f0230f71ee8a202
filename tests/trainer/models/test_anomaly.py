"""The `anomaly` preset, from a source to its verdict."""

import csv
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import shardline
from pipeline.artifacts import evaluations, places
from pipeline.artifacts.outcomes import Outcome
from pipeline.dataset import Dataset
from pipeline.statistics import intervals
from pipeline.tasks.anomaly import metrics, synthetic
from tests.shardline.test_review import Page
from tests.support import parts
from tests.support.commands import call, run_here
from tests.support.pictures import write
from trainer.serving.app import create_app
from trainer.serving.live_model import LiveModel


@pytest.fixture
def run(monkeypatch):
    run_here(monkeypatch)

    def run(*flags, root="root", source="source"):
        small = parts.small("anomaly")
        return call("pipeline.run", *small, f"--source={source}", f"--root={root}", "--engine=strategy", *flags)

    return run


def prepared(source="source", *flags):
    settings = ["--config=anomaly", "--set=data.size=48", "--set=data.siblings=pixels", *flags]
    call(
        "pipeline.prepare", *settings, f"--source={source}", f"--data_dir={(folder := f'data{len(source)}')}"
    ).succeeded()
    return Dataset.open(folder)


def files(dataset):
    return {split: sorted(dataset.file_names(split)) for split in dataset.splits}


def scored(root="root"):
    return {row["file"]: row for row in evaluations.read_table(f"{places.find_run(root)}/examples.csv")}


def test_a_scratched_copy_is_scored_and_no_defect_is_in_train():
    parts.inspected("source", 12, 2, splits=("train/", "train/"))
    scratched = parts.part(0)[0]
    scratched[5, 5] = 0
    write("source", {"test/scratch/0.png": scratched, "test/scratch/same.png": parts.part(1)[0]})
    dataset = prepared()
    assert files(dataset) == {
        "train": sorted(f"train/good/{n}.png" for n in range(12)),
        "val": ["test/scratch/0.png", "train/stain/0.png", "train/stain/1.png"],
    }
    assert {own["label"] for own in dataset.manifest["conflicts"][0]} == {"good", "scratch"}
    assert dataset.schema.input.shape[1] / dataset.schema.input.shape[0] == pytest.approx(1.5, abs=0.1)
    marked = {own["id"]: set(np.unique(own["mask"])) for own in dataset.examples("val")}
    assert marked == {"test/scratch/0": {255}, "train/stain/0": {0, 1}, "train/stain/1": {0, 1}}
    again = prepared(f"{dataset.folder}/index.csv")
    assert [[own["mask"].tobytes(), own["label"]] for own in again.examples("val")] == [
        [own["mask"].tobytes(), own["label"]] for own in dataset.examples("val")
    ]
    assert again.count("train") == 12


def test_a_mask_makes_a_defect_whatever_it_is_drawn_on():
    image, mask = parts.part(50, at=(4, 4))
    drawn = {"ones": mask // 255, "green": np.where(mask[..., None], np.uint8([35, 164, 54]), np.uint8(255))}
    drawn["soft"] = np.where(mask, 250, np.arange(mask.size).reshape(mask.shape) % 30).astype(np.uint8)
    write("source", {f"{n}.png": parts.part(n)[0] for n in range(5)} | {"0_mask.png": 0 * mask})
    write("source", {f"{name}.png": image + n for n, name in enumerate(drawn)})
    write("source", {f"{name}_mask.png": own for name, own in drawn.items()})
    dataset = prepared()
    assert files(dataset)["val"] == ["green.png", "ones.png", "soft.png"]
    assert [own["mask"].mean() for own in dataset.examples("val")] == [pytest.approx(mask.mean() / 255, 0.2)] * 3


def test_copies_of_one_part_cannot_set_a_threshold():
    write("source", {f"{n}.png": parts.part(n % 2)[0] for n in range(12)})
    flags = ["--config=anomaly", "--set=data.siblings=pixels", "--source=source", "--data_dir=data"]
    call("pipeline.prepare", *flags).refused("only 2 different things")


@pytest.mark.slow
def test_defects_change_nothing_that_is_served_and_the_export_answers_as_training_did(run):
    parts.inspected("source", 40)
    text = run().succeeded().text
    evaluation, rows = evaluations.read(places.find_run("root")), scored()
    assert (evaluation.examples, evaluation.metrics["auroc"], evaluation.metrics["recall/stain"]) == (48, 1, 1)
    assert evaluation.metrics["pixel_auroc"] > 0.9 and evaluation.metrics["aupro"] > 0.6 and "synthetic" not in text
    defects = [name for name in rows if "stain" in name]
    answers = shardline.load("root").predict([f"source/{name}" for name in defects])
    np.testing.assert_allclose(answers["score"], [float(rows[name]["score"]) for name in defects], 5e-3)
    heat, mask = answers["heatmap"][3], parts.part(0, at=(9, 15))[1]
    assert answers["is_anomaly"].all() and heat.shape == (*mask.shape, 1) and mask.flat[heat.argmax()]
    new = shardline.load("root").predict([parts.part(n)[0] for n in range(1000, 1200)])
    assert new["is_anomaly"].mean() < 0.12

    shutil.copytree("source/good", "alone")
    assert "No real defect was tried" in run(root="other", source="alone").succeeded().text
    assert "No real defect was tried" in Path("other/report.html").read_text()
    assert "No real defect was tried" in Path("other/serving/1/assets.extra/model_card.md").read_text()
    page = create_app(types.SimpleNamespace(model=LiveModel(places.find_export("other")))).test_client().get("/")
    assert "No real defect was tried" in page.text
    assert len(Path(Outcome.load("other").data_dir("other"), "index.csv").read_text().splitlines()) == 41

    shutil.rmtree("source/stain")
    # The served model has learned the images that the synthetic defects are drawn on.
    assert "Too few are left to compare them" in run("--set=model.bank_patches=512").succeeded().text
    run("--set=data.size=64").succeeded()
    assert Outcome.load("root").comparison["served"]["auroc"] > 0.5


@pytest.mark.full
def test_the_rate_moves_the_threshold_and_trains_nothing(run):
    parts.inspected("source", 14, splits=("train/", "test/"), tested=10)
    assert "14 independent good images are too few" in run().succeeded().text
    assert evaluations.read(first := places.find_run("root")).split == "test"
    new = [parts.part(n)[0] for n in range(1000, 1100)]
    strict = shardline.load("root").predict(new)
    assert "too few" not in run("--set=operating_point.false_alarm_rate=0.4").succeeded().text
    lenient = shardline.load("root").predict(new)
    assert places.find_run("root") == first and (strict["score"] == lenient["score"]).all()
    assert strict["is_anomaly"].mean() < 0.15 < lenient["is_anomaly"].mean() < 0.7
    call("trainer.predict", "--model=root", "--input=source/test/stain", "--output_dir=out").succeeded()
    header, row, *_ = csv.reader(Path("out/predictions.csv").read_text().splitlines())
    assert (header, row[2]) == (["file", "score", "is_anomaly"], "true") and Path("out/overlays/0.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("splits", [("", ""), ("train/", "test/")])
def test_the_gate_refuses_an_auroc_that_may_be_chance(run, splits):
    parts.inspected("source", splits=splits, tested=8 * bool(splits[0]), marked=False)
    run().refused("does not beat its baseline", code=4)


@pytest.mark.full
def test_a_defect_among_the_good_is_found_and_moved_by_the_review_page(run):
    write(parts.inspected("source", 44), {"good/hidden.png": parts.part(99, at=(20, 40))[0][..., ::-1]})
    run().succeeded()
    page = Page()
    assert next(iter(page.cards("mistakes"))) == next(iter(page.cards("suspects"))) == "good/hidden.png"
    assert {own["split"] for name, own in page.cards("all", **{"class": "stain"}).items()} == {"val"}
    shown = page.client.get(f"/presentation/{page.key('stain/1.png')}").json
    assert shown["headline"].startswith("Anomaly") and len(shown["pictures"]) == 2
    page.decide("good/hidden.png", "label", "blot")
    run().succeeded()
    assert (scored()["good/hidden.png"]["truth"], scored()["good/hidden.png"]["is_anomaly"]) == ("blot", "true")


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=9)] * 2)
def test_auroc_counts_pairs(good, defective):
    wins = np.sign(np.subtract.outer(defective, good)) / 2 + 0.5
    assert metrics.auroc(np.array(good), np.array(defective)) == pytest.approx(wins.mean())


@given(arrays.arrays(np.uint8, (2, 4, 4, 1), elements=st.integers(0, 255)))
def test_pixel_auroc_counts_pairs_and_aupro_weighs_regions_alike(levels):
    mask, measure = np.zeros_like(levels), metrics.Pixels()
    mask[0, :3, :2] = mask[0, 3, 3] = 1
    mask[1, 0] = 255
    found = measure.values(measure.keep({"heatmap": levels / 255, "mask": mask}))
    assert found["pixel_auroc"] == pytest.approx(metrics.auroc(levels[mask == 0], levels[mask == 1]), abs=1e-6)
    heat = np.where(mask == 1, 1, 0.5)
    heat[0, 3, 3] = 0
    assert measure.values(measure.keep({"heatmap": heat, "mask": mask}))["aupro"] == pytest.approx(0.5)


@pytest.mark.parametrize("count", [10, 19, 60, 400])
def test_a_conformal_limit_is_exceeded_at_its_rate(count):
    draws = np.random.default_rng(0).normal(size=(1500, count + 100))
    rate = np.mean([own[count:] > intervals.conformal_limit(own[:count], count, 0.05) for own in draws])
    assert 0.035 < rate < 0.055


@given(st.integers(0, 2**28), st.integers(1, 70), st.integers(1, 70), st.sampled_from(["uint8", "uint16"]))
def test_a_synthetic_defect_changes_its_mask_and_nothing_else(seed, height, width, dtype):
    pixels = np.random.default_rng(seed).integers(0, 200, (height, width, 1)).astype(dtype)
    damaged, mask = synthetic.damage(pixels, seed)
    assert damaged.dtype == dtype and (damaged == pixels)[~mask].all()
    assert min(height, width) < 20 or (damaged != pixels)[mask].mean() > 0.5
