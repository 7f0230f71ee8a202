"""The report: from stored files alone, and for its commands after real runs."""

import base64
import html
import io
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from configs.loader import load_config, preset_names
from pipeline.artifacts import evaluations, outcomes, run_files
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.history import History
from pipeline.artifacts.outcomes import Check, Drift
from pipeline.files import storage
from pipeline.formats import overlays
from pipeline.release import report
from pipeline.release.registry import Registry
from pipeline.release.report import commands
from pipeline.tasks.base import IDENTITY
from tests.pipeline.release.roots import TABLE, served
from tests.pipeline.release.stored_roots import (
    PASSED,
    STEP,
    evaluation,
    gallery,
    of_classes,
    store_run,
    stored_picture,
)
from tests.support.browser import browser, layout_faults, needs_browser, resize
from tests.support.commands import CHECKOUT, call
from tests.support.pictures import encoded, picture

MARKUP = "<img src=x onerror=document.title='owned'>"
NOISE = np.random.default_rng(0).integers(0, 256, (700, 700, 3), np.uint8)


class Page:
    def __init__(self, root="root", refresh=True):
        self.source = Path(report.refresh(storage.normalize(root)) if refresh else f"{root}/report.html").read_text()
        found = re.findall(r'<section id="(\w+)"(?: class="(\w+)")?>(.*?)</section>', self.source, re.DOTALL)
        self.tones = {name: tone for name, tone, _ in found}
        self.markup = {name: markup for name, _, markup in found}

    def __getitem__(self, section):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.markup[section])).split())

    def commands(self, section):
        return list(map(html.unescape, re.findall(r'class="command"[^>]*>(.*?)</pre>', self.markup[section], re.S)))


def test_the_first_screen_gives_the_score_the_baseline_the_version_and_what_to_fix():
    store_run("a", evaluation(value=0.8), overrides=["seed=7"])
    leaks = [{"split": "val", "id": "twin.png", "train_id": "first.png"}]
    drift = (Drift("class_shares", True, "Cats have doubled"), Drift("sizes", False, "Sizes are alike"))
    run = store_run("b", of_classes(["cat", "dog"]), manifest={"leaks": leaks}, drift=drift, drift_from=1)
    evaluations.write_suspects(str(run), [], gallery(truth="dog", prediction="cat"))
    page = Page()
    assert (page.tones["quality"], page.tones["verdict"]) == ("good", "good")
    assert "It beats the baseline 0.91 accuracy (0.84 to 0.95) on 100 val examples; higher is" in page["quality"]
    assert "Baseline: the majority class 0.5" in page["quality"]
    assert "Yes, as version 2" in page["verdict"]
    assert re.search(
        r"also in train \(1\).*look wrong \(7\).*review --root.*in class shares.*serve --export", page["next"]
    )
    assert "Higher is better. The share of examples that got the right class." in page["metrics"]
    assert "ground truth cat predicted dog" in page["mistakes"]
    assert "labelled dog suggested cat" in page["suspects"]
    assert "The worst is class=cat , with accuracy 0.20 (0.13 to 0.24) on 100" in page["slices"]
    assert "val twin.png goes with train first.png" in page["data"]
    assert "Drifted: Cats have doubled. Steady: Sizes are alike." in page["drift"]
    assert re.search(r"b \(this one\).*is version 2.*seed=7 was version 1 200 0.80", page["runs"])
    assert "accuracy on val" in page["training"]
    assert set(re.findall(r'<a href="#(\w+)"', page.source)) <= {*page.markup, "calibration"}


@pytest.mark.parametrize(("value", "rule"), [(0.5, ""), (0.55, ""), (0.9, "baseline")])
def test_a_served_model_that_may_know_nothing_is_not_green(value, rule):
    tone, words = ("bad", "does not beat") if value == 0.5 else ("warning", "is within noise of")
    store_run("a", evaluation(value=value), checks=(PASSED, Check(True, "It knows little", rule, True)))
    page = Page()
    assert (page.tones["quality"], page.tones["verdict"]) == (tone, "warning")
    assert f"It {words} the baseline" in page["quality"]
    assert "It knows little." in page["verdict"]
    assert ("--set=schedule.total_steps=500" in page["next"]) == (tone == "bad")


def test_a_model_of_pairs_is_set_beside_its_input_even_where_the_mean_picture_is_the_better_baseline():
    baselines = {"the mean image": {"l1": 0.3, "psnr": 9, "ssim": 0}, IDENTITY: {"l1": 0.4, "psnr": 30, "ssim": 0}}
    scores = evaluation("l1", 0.2, baselines, higher_is_better=False, metrics={"l1": 0.2, "psnr": 20, "ssim": 0.5})
    store_run("a", scores, preset="pairs", classes=())
    page = Page()
    assert (
        "It beats the identity baseline on l1, ssim. It does not beat the identity baseline on psnr." in page["quality"]
    )
    assert page.tones["quality"] == "warning"


def test_masks_are_shown_over_their_input_with_a_legend():
    numbers = np.uint8([[0, 2], [255, 2]]).repeat(16, 0).repeat(16, 1)
    pictures = [stored_picture("input", picture(0)), stored_picture("prediction", numbers, "mask")]
    pictures.append(stored_picture("truth", numbers.T, "mask"))
    metrics = {"miou": 0.6, "iou/sky": 0.9, "iou/road": 0.3, "iou/car": None}
    scores = evaluation("miou", 0.6, metrics=metrics)
    store_run("a", scores, preset="masks", classes=("sky", "road", "car"), mistakes=gallery(pictures, 1))
    page = Page()
    shown = base64.b64decode(re.findall(r'base64,([^"]*)', page.markup["mistakes"])[1])
    np.testing.assert_array_equal(Image.open(io.BytesIO(shown)), overlays.overlay(picture(0), numbers))
    assert "prediction truth wrong pixels car sky confidence" in page["mistakes"]
    marked = np.asarray(
        Image.open(io.BytesIO(base64.b64decode(re.findall(r'base64,([^"]*)', page.markup["mistakes"])[3])))
    )
    assert (marked[8::16, 8::16, 0] != marked[8::16, 8::16, 1]).tolist() == [[False, False], [True, False]]
    assert "iou road 50 / 50 0.30 sky 50 / 50 0.90 car 50 / 50 undefined" in page["classes"]


@pytest.mark.parametrize("status", ["running", "interrupted", "diverged", "failed"])
def test_a_run_that_broke_off_shows_none_of_its_earlier_scores(status):
    store_run("a")
    store_run("a", status=status, export=None, checks=(), verdict="The loss is nan at step 230.")
    page = Page()
    assert "good" not in page.tones.values()
    assert "Not scored" in page["quality"]
    assert re.search(r"\? No .* Version 1 is in service, with accuracy 0.91", page["verdict"])
    assert not {"metrics", "mistakes", "samples", "gate"} & set(page.markup)
    assert ("at step 230" in page.source) == (status != "running")
    assert ("learning_rate=0.005" in page["next"]) == (status == "diverged")


def test_a_refusal_a_rollback_and_its_undoing():
    store_run("a", evaluation(value=0.8))
    store_run("b")
    registry = Registry(storage.normalize("root"))
    assert Page().commands("runs")[0].endswith("--rollback_to=1")
    registry.roll_back(None)
    page = Page()
    assert page.tones["verdict"] == "warning"
    assert "No: it was rolled back It was version 2. Version 3, a copy of version 1, is in service" in page["verdict"]
    assert "passed the gate" not in page.source
    assert page.commands("next")[-1].endswith("--rollback_to=2")
    registry.roll_back(2)
    assert "Yes, as version 4" in Page()["verdict"]
    store_run("c", status="refused", checks=(PASSED, Check(False, "It is worse")))
    assert "No: the gate refused it It is worse. That is Shardline's own rule. Version 4" in Page()["verdict"]


def test_a_refusal_of_the_served_model_says_whose_threshold_it_missed():
    store_run("a")
    checks = (Check(False, "accuracy is 0.91, and must be at least 0.99", "threshold"),)
    store_run("a", status="refused", checks=checks, overrides=["gate.at_least.accuracy=0.99"])
    page = Page()
    assert page.tones["verdict"] == "bad"
    assert re.search("refused it.*your own.*gate.at_least.accuracy=0.99.*Version 1, this same model", page["verdict"])


def test_test_is_shown_beside_val_and_one_example_gives_no_advice():
    def one_slice(name, **more):
        slices = [
            {
                "by": "class",
                "value": name,
                "examples": 1,
                "metrics": {"accuracy": 0},
                "intervals": {"accuracy": (0, 0.8)},
            }
        ]
        return evaluation(slice_metric="accuracy", slices=slices, worst_slice=f"class={name}", **more)

    run = str(store_run("a", one_slice("cat")))
    test = one_slice("dog", split="test", corrected="3 relabelled", classes=of_classes(["dog", "cat"]).classes)
    evaluations.write(run, test, [], gallery(truth="dog", prediction="wolf"), is_judged=False)
    page = Page()
    assert re.search("On test .* ground truth dog predicted wolf", page["mistakes"])
    assert re.search(
        "On val The worst is class=cat.*On test The worst is class=dog.*1 example. That may", page["slices"]
    )
    assert re.search("On test .* recall dog", page["classes"])
    assert "3 relabelled in test" in page["quality"] and "worst" not in page["next"]


@pytest.mark.parametrize(
    ("losses", "is_advised"),
    [((2, 1.5, 1.1, 0.8), True), ((2, 0.5, 0.4, 0.39), False), ((2, 0.1, 0.002, 0.001), False)],
)
def test_a_loss_that_still_falls_steeply_asks_for_more_steps(losses, is_advised):
    run = store_run("a")
    History(losses=[{"step": 50 * n, "values": {"loss": own}} for n, own in enumerate(losses, 1)]).save(str(run))
    assert ("total_steps=500" in Page()["next"]) == is_advised


def test_a_root_of_the_first_release_and_damaged_files_get_a_true_report():
    store_run("a")
    run = store_run("b", status="refused")
    for folder in ("root", "root/model/a", run):
        Path(folder, outcomes.Outcome.FILE).unlink()
    Evaluation(step=STEP, split="val", examples=24, metrics={"accuracy": 0.9167}).save(str(run), exclude_unset=True)
    page = Page()
    assert "No baseline was measured 0.92 accuracy on 24" in page["quality"]
    assert "No Nothing records how this run ended. Version 1 is in service" in page["verdict"]
    for name in ("model/b/metrics.json", "serving/1/assets.extra/lineage.json", "model/b/run.json", "outcome.json"):
        Path("root", name).write_text("{")
        page = Page()
        assert name in page["problems"]
        assert "good" not in page.tones.values()


@pytest.mark.parametrize(
    ("ranks", "advice"), [((0, 1), "--set=export.checkpoint=best"), ((1, 0), "still improving"), ((0.01, 0), None)]
)
def test_the_curve_gives_advice_only_beyond_noise(ranks, advice):
    run = store_run("a", preset="images")
    rows = zip((STEP // 2, STEP), ranks, strict=True)
    History(
        losses=[], evaluations=[{"step": step, "split": "val", "metrics": {}, "rank": rank} for step, rank in rows]
    ).save(str(run))
    (run / f"model.ckpt-{STEP // 2}.json").write_text("{}")
    text = Page()["next"]
    assert advice in text if advice else text.startswith("What should I do next? Try it")


def words_and_config(command):
    """Runs a command in a shell, with a stand-in for Shardline that gives back what it was told."""
    stand_in = 'shardline() { printf "%s\\0" "$@"; [ ! -f "${2#*=}" ] || mv "${2#*=}" pasted.yaml; }\n'
    words = subprocess.run(["sh"], input=stand_in + command, text=True, capture_output=True, check=True).stdout
    _, config, *flags = words.split("\0")[:-1]
    overrides = [flag.replace("--source=", "--set=data.source=")[6:] for flag in flags if flag[:4] in ("--se", "--so")]
    return flags, load_config(config[9:] if config[9:] in preset_names() else "pasted.yaml", overrides)


@pytest.mark.parametrize("preset", preset_names())
def test_a_command_gives_back_the_very_config(preset):
    awkward = "/it's $HOME `x` #\n" + commands.END + "\né"
    for overrides in ([], ["name=mine"], ['gate={"at_least": {"accuracy/St. John": 1e-7}}']):
        config = load_config(preset, [f"data.source={awkward}", "seed=3", *overrides])
        flags, found = words_and_config(commands.run("gs://my bucket", config, ["--split=test"]))
        assert (flags[-2:], found) == (["--root=gs://my bucket", "--split=test"], config)


def test_a_model_that_is_named_as_a_module_is_run_from_its_folder():
    Path("my nets").mkdir()
    config = load_config("times_table", ["model.name=nets.mine:Table"])
    command = commands.run("gs://bucket", config, [], directory=os.path.abspath("my nets"))
    folders = subprocess.run(["sh"], input=f"shardline() {{ pwd; }}\n{command}\npwd", text=True, capture_output=True)
    assert folders.stdout.splitlines() == [os.path.abspath("my nets"), os.getcwd()]


def paste(command):
    """In a new shell, in another folder, with no environment activated."""
    environment = os.environ | {"PATH": os.defpath, "PYTHONPATH": str(CHECKOUT)}
    done = subprocess.run(["sh"], input=command, cwd="/", env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_commands_work_when_pasted_and_the_report_follows_them(calls, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    root = "my 'root'"
    Path("mine.yaml").write_text(json.dumps({"base": "times_table", "model": {"width": 9}, "gate": {"compare": False}}))
    flags = [*TABLE, "--config=mine.yaml", f"--root={root}"]
    for steps in (50, 60):
        call("pipeline.run", *flags, f"--train_steps={steps}").succeeded()
    Path("mine.yaml").unlink()
    page = Page(root, refresh=False)
    assert "already served, as version 2" in paste(page.commands("repeat")[0])
    assert shlex.split(page.commands("next")[-1])[0].startswith(os.path.dirname(sys.executable))
    paste(page.commands("runs")[0])
    page = Page(root, refresh=False)
    assert "No: it was rolled back" in page["verdict"]
    paste(page.commands("next")[-1])
    assert [lineage["step"] for lineage in served(root)] == [50, 60, 50, 60]
    assert "Yes, as version 4" in Page(root, refresh=False)["verdict"]
    assert call("pipeline.run", *TABLE, f"--root={root}", "--set=optimizers.main.learning_rate=1e30").code == 3
    assert "Training diverged" in Page(root, refresh=False)["verdict"]


def store_a_large_run(name_length):
    classes = [MARKUP, "\u202e" + "Rhododendron" * 12, *(f"{number}".ljust(name_length, "<") for number in range(998))]
    mistakes = gallery([stored_picture("input", NOISE[:256, :256])], 12, truth=classes[0], prediction=classes[1])
    rejected = [{"name": name, "reason": MARKUP} for name in classes]
    checks = (Check(True, f"{classes[1]} {MARKUP}", is_warning=True),)
    run = store_run(
        "a", of_classes(classes), classes=classes, mistakes=mistakes, manifest={"rejected": rejected}, checks=checks
    )
    noise = encoded(NOISE, compress_level=0)
    for number in range(8):
        run_files.write_picture(str(run), f"{number}{MARKUP}", noise)
    return classes


@pytest.mark.parametrize("name_length", [30, 250])
def test_a_thousand_classes_and_large_pictures_stay_under_five_megabytes(name_length):
    classes, page = store_a_large_run(name_length), Page()
    assert Path("root/report.html").stat().st_size < 5e6
    assert "<img src=x" not in page.source
    assert "\u202e" not in page.source
    assert "is left out: it is too large" in page["samples"]
    assert (classes[-1] if name_length == 30 else "left out, to keep this file small") in page["classes"]


@needs_browser
@pytest.mark.slow
def test_it_reads_on_a_phone_and_on_a_desk():
    store_a_large_run(30)
    store_run("a", of_classes(["cat", "dog"]), root="plain")
    with browser(Path(report.refresh(storage.normalize("root"))).as_uri()) as page:
        assert page.title == "photos: Shardline report"
        assert MARKUP in page.find_element("id", "slices").text
        page.execute_script("document.querySelector('#slices details').open = true")
        for width in (320, 700, 1280):
            resize(page, width)
            assert layout_faults(page) == []
        page.find_element("css selector", "#mistakes img").click()
        assert page.find_element("css selector", "dialog img").rect["width"] > 600
        page.get(Path(report.refresh(storage.normalize("plain"))).as_uri())
        for width, height in ((375, 667), (1280, 600)):
            resize(page, width, height)
            first_step = page.find_element("css selector", "#next li").rect
            assert first_step["y"] + first_step["height"] < height
        page.find_element("css selector", "#next button").click()
        assert "shardline" in page.execute_script("return getSelection().toString()")
