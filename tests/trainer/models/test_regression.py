"""The `regression` preset, from a source to its verdict."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import shardline
from pipeline.artifacts import evaluations, places
from pipeline.artifacts.outcomes import Outcome
from pipeline.dataset import Dataset
from tests.shardline.test_review import Page, press, saved
from tests.support import parts
from tests.support.browser import browser, needs_browser, serving, wait_for
from tests.support.commands import call, run_here

pytestmark = pytest.mark.slow


@pytest.fixture
def run(monkeypatch):
    run_here(monkeypatch)
    return lambda *flags: call(
        "pipeline.run", *parts.small("regression"), "--source=source", "--root=root", "--engine=strategy", *flags
    )


@pytest.mark.full
def test_targets_in_millions_and_in_thousandths_need_no_setting(run):
    noise = np.random.default_rng(1)
    columns = {"price": lambda a, b: 4e6 * (a - 0.5 + noise.normal(0, 0.05)), "wear": lambda a, b: 2e-3 * b}
    parts.measured("source", 150, **columns)
    run("--set=data.label_column=[price,wear]", "--formats=onnx").succeeded()
    found = evaluations.read(places.find_run("root"))
    assert min(found.metrics["r2/price"], found.metrics["r2/wear"]) > 0.8 and found.baselines["the mean"]["r2"] < 1e-6
    shares = np.random.default_rng(2).random((300, 2))
    answers = shardline.load("root").predict([parts.shaded(1000 + n, *own) for n, own in enumerate(shares)])
    truth = np.array([[of(*own) for of in columns.values()] for own in shares])
    covered = ((answers["low"] <= truth) & (truth <= answers["high"])).mean(axis=0)
    assert (covered > 0.82).all() and (covered < 0.98).all() and answers["low"][:, 1].min() >= 0

    dataset = Dataset.open(Outcome.load("root").data_dir("root"))
    flags = [*parts.small("regression"), f"--source={dataset.folder}/index.csv", "--data_dir=again"]
    call("pipeline.prepare", *(flag for flag in flags if "batch_size" not in flag)).succeeded()
    assert Dataset.open("again").schema == dataset.schema
    pairs = zip(Dataset.open("again").examples("train"), dataset.examples("train"), strict=True)
    assert all((one["value"] == other["value"]).all() for one, other in pairs)
    run("--set=data.label_column=wear").refused("it predicts price and wear", code=4)


def test_the_gate_refuses_numbers_that_the_images_do_not_show(run):
    noise = np.random.default_rng(1)
    parts.measured("source", weight=lambda a, b: 1000 * a, luck=lambda a, b: noise.random())
    run("--set=data.label_column=luck").refused("does not beat its baseline", code=4)
    run("--set=data.label_column=[weight,luck]").refused("The gate", code=4)
    parts.measured("source", weight=lambda a, b: 7)
    run().refused("all alike")


@pytest.mark.full
@needs_browser
def test_a_mistyped_number_does_no_harm_is_the_first_suspect_and_is_corrected_by_typing(run):
    parts.measured("source")
    rows = list(csv.reader(Path("source/labels.csv").read_text().splitlines()))
    right, missing, rows[8][1], rows[9][1] = rows[8][1], rows[9][1], "9000", ""
    Path("source/labels.csv").write_text("\n".join(map(",".join, rows)))
    run().succeeded()
    first = next(evaluations.read_table(f"{places.find_run('root')}/suspects.csv"))
    assert (first["file"], first["label"]) == ("images/7.png", "9000")
    assert float(first["suggested"]) == pytest.approx(float(right), abs=4)

    own = Page()
    assert "where a number" in own.decide("images/8.png", "label", "heavy")["error"] and not saved()
    own.decide("images/8.png", "label", missing.replace(".", ","))
    with serving(own.app) as url, browser(url) as page:
        wait_for(page, "#verdict", "Labelled 9000")
        wait_for(page, "#legend", "weight")
        press(page, right, "\n")
        wait_for(page, "#queues", "Reviewed 2")
    assert saved() == {"images/8.png": ("add", missing), "images/7.png": ("relabel", right)}
    assert "1 relabelled, 1 newly labelled" in run().succeeded().text
    assert json.loads(Path(places.find_run("root"), "metrics.json").read_text())["metrics"]["r2"] > 0.6
    call("trainer.predict", "--model=root", "--input=source/images", "--output_dir=out").succeeded()
    assert Path("out/predictions.csv").read_text().splitlines()[0] == "file,value,low,high,unfamiliar"
