"""The detection presets, from a source to their verdict, on tiny random backbones."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import shardline
from pipeline.artifacts import evaluations, places
from pipeline.artifacts.outcomes import Outcome
from pipeline.formats.boxes import ious
from tests.shardline.test_review import Page, saved
from tests.support import boxes
from tests.support.commands import call, run_here
from tests.support.pictures import write
from tests.support.tiny import state

pytestmark = pytest.mark.slow


@pytest.fixture
def run(monkeypatch):
    run_here(monkeypatch)
    places = ["--source=source", "--root=root", "--engine=strategy", "--set=data.siblings=none"]
    return lambda *flags, **options: call("pipeline.run", *boxes.small(**options), *places, *flags)


def judged():
    return evaluations.read(places.find_run("root"))


def as_coco(split):
    rows = [row for row in csv.reader(Path("source/boxes.csv").read_text().splitlines()) if row[0].startswith(split)]
    files, ids = sorted({row[0] for row in rows}), {"blue": 5, "red": 9}
    corners = [(x, y, right - x, bottom - y) for x, y, right, bottom in (map(int, row[2:]) for row in rows)]
    return {
        "info": {},
        "images": [{"id": 100 + n, "file_name": Path(name).name} for n, name in enumerate(files)],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"id": n, "image_id": 100 + files.index(row[0]), "category_id": ids[row[1]], "iscrowd": 0}
            | {"bbox": own, "area": own[2] * own[3]}
            for n, (row, own) in enumerate(zip(rows, corners, strict=True), 1)
        ],
    }


def test_a_missing_box_is_found_and_added_and_pycocotools_scores_the_predictions_as_reported(run):
    boxes.squares("source", lambda name, rows: rows[: 1 if name == "test/1.png" else 2], train=40, val=14, test=2)
    run(steps=250).succeeded()
    first = judged()
    assert first.metrics["map50"] > 0.9 and first.baseline["map50"] < 0.3
    assert sum(first.objects["found"].values()) == round(
        first.metrics["box_recall"] * len(as_coco("val")["annotations"])
    )
    assert first.find_slice("object size=small").metrics["map"] >= first.metrics["map"]
    assert "Wrong class" in Path("root/report.html").read_text()

    shutil.copytree("source/val", "in")
    Path("in/truth.json").write_text(json.dumps(as_coco("val")))
    call("trainer.predict", "--model=root", "--input=in", "--output_dir=out", "--min_score=0").succeeded()
    theirs = COCOeval(truth := COCO("in/truth.json"), truth.loadRes("out/coco_results.json"), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert theirs.stats[:2] == pytest.approx([first.metrics["map"], first.metrics["map50"]], abs=0.02)
    assert len(list(Path("out/overlays").iterdir())) == 14
    call("trainer.predict", "--model=root", "--input=in", "--output_dir=out", "--min_score=1").succeeded()
    assert Path("out/predictions.csv").read_text().split() == ["file,class,score,x_min,y_min,x_max,y_max"]

    page, (name, *corners) = Page(), boxes.scene(55)[1][1]
    (suggested,) = page.cards("suspects")["test/1.png"]["suggested"]
    assert suggested.split()[0] == name and ious(np.array([suggested.split()[1:]], int), np.array([corners])) > 0.6
    shown = page.client.get(f"/presentation/{page.key('test/1.png')}").json["pictures"]
    assert [title for title, _ in shown] == ["prediction", "ground truth", "as suggested"]
    assert "four corners" in page.decide("test/1.png", "label", "red")["error"]
    page.decide("test/1.png", "label", suggested)
    assert saved() == {"test/1.png": ("relabel", suggested)}

    # The served model sees other pixels, and is compared through its own.
    flags = ["--set=data.size=[64,64]", "--set=operating_point.least_recall={red: 0.9}", "--set=gate.tolerance=0.5"]
    assert "1 relabelled" in run(*flags).succeeded().text
    outcome = Outcome.load("root")
    assert Path(outcome.data_dir("root"), "index.csv").read_text().count("test/1.png") == 2
    assert outcome.comparison["served"]["map"] == pytest.approx(first.metrics["map"], abs=0.03)
    assert [target.name for target in judged().targets] == ["recall of red"]


@pytest.mark.full
def test_the_gate_refuses_boxes_that_belong_to_other_images(run):
    others = iter(range(500, 600))
    boxes.squares("source", lambda name, rows: boxes.scene(next(others))[1], sides=(6, 10), train=24, val=14)
    run(steps=60).refused("of its boxes are right", code=4)


def test_objects_on_the_seams_of_tiles_are_found_once(run):
    size, flags = (100, 140), ["--set=data.size=[100,140]", "--set=model.tile=48", "--formats=onnx"]
    boxes.squares("source", size=size, sides=(6, 12), train=20, val=8)
    assert "predicted in 12 tiles" in run(*flags, "--set=model.window=1", steps=300).succeeded().text
    assert judged().metrics["map50"] > 0.85

    pixels = np.random.default_rng(0).integers(100, 140, (*size, 1), np.uint8).repeat(3, axis=2)
    corners = np.array([[x, y, x + 8, y + 8] for x, y in ((35, 33), (66, 10), (97, 59), (130, 90))])  # On the seams.
    for left, top, right, bottom in corners:
        pixels[top:bottom, left:right] = boxes.COLOURS["red"]
    found = shardline.load("root").predict(write("in", {"a.png": pixels}) / "a.png")
    assert found["class_name"] == [["red"] * 4] and (ious(corners, found["boxes"][0]).max(axis=1) > 0.5).all()


@pytest.mark.full
def test_fine_tuning_moves_the_backbone_and_finds_turned_objects(run):
    boxes.squares("source", train=24, val=10)
    run("--set=augment.rotate_degrees=5", "--set=augment.hue=0", preset="detection_finetune", steps=250).succeeded()
    assert judged().metrics["map50"] > 0.7
    assert all(own.any() for key, own in state(places.find_run("root")).items() if key.startswith("slots/backbone/"))
