"""Both commands know a run by what shapes its weights."""

import json
import os
import shutil
from pathlib import Path

import pytest

from configs.loader import load_config
from pipeline.artifacts import places, pretrained, run_definition
from pipeline.artifacts.saved_run import Origins, SavedRun
from pipeline.dataset import Dataset
from pipeline.release import run_folder
from tests.pipeline.release.roots import forget, run, served
from tests.support.commands import CHECKOUT, call, task

ANY = "--set=gate.compare=false"
DECAY = "--set=schedule.decay_share=1"


def folders():
    return len(os.listdir("root/model"))


@pytest.mark.slow
def test_another_precision_goes_on_with_a_record_or_trains_anew(root, calls):
    half = "--set=runtime.precision=bfloat16"
    text = task("--model_dir=root", half, "--mode=train", "--engine=strategy").succeeded().text
    assert "No steps remain, so the weights stay as they were trained, though runtime.precision was float32" in text
    assert SavedRun.find(places.find_run("root")).config.runtime.precision == "float32"

    assert "The run resumes from step 50, but runtime.precision" in run(half, ANY, steps=60).succeeded().text
    assert served()[-1]["changes"] == [
        {"step": 50, "key": "runtime.precision", "before": "float32", "after": "bfloat16"}
    ]
    assert "Changed on the way" in Path("root/report.html").read_text()
    assert "Training anew" in run(ANY, steps=60).succeeded().text
    assert (folders(), served()[-1]["changes"]) == (2, [])
    calls.clear()
    assert "up to date" in run(ANY, steps=60).succeeded().text
    assert calls == []


@pytest.mark.slow
def test_under_a_decaying_rate_another_length_is_another_recipe(calls):
    for length in (50, 80, 50):
        run(ANY, DECAY, f"--set=schedule.total_steps={length}").succeeded()
    assert folders() == 2
    first, second, again = (lineage["export_digest"] for lineage in served())
    assert first == again != second


@pytest.mark.slow
def test_a_warm_start_is_known_by_its_weights(root, calls):
    shutil.copytree(root, "first")
    run(ANY, "--warm_start=first", steps=5).succeeded()
    origin = served()[-1]["origins"]["warm_start"]
    shutil.move("first", "moved")
    calls.clear()
    for name in ("first", "moved"):  # Gone, and elsewhere.
        run(ANY, f"--warm_start={name}", steps=5).succeeded()
    assert calls == []
    task("--model_dir=moved", "--train_steps=60", "--mode=train").succeeded()
    task("--model_dir=root", "--warm_start=moved").refused("other weights than")
    run(ANY, "--warm_start=moved", steps=5).succeeded()
    assert folders() == 3
    assert served()[-1]["origins"]["warm_start"] not in (None, origin)
    run("--warm_start=nowhere").refused("holds no checkpoint")


def test_a_warm_start_from_the_same_root_does_not_chase_itself(root, calls):
    for _ in range(2):
        calls.clear()
        run(ANY, "--warm_start=root", steps=5).succeeded()
    assert (folders(), calls) == (2, [])


def test_a_run_that_ended_early_is_done_until_its_limit_is_raised(calls):
    limit = "--set=train.max_minutes=1e-9"
    run(limit).succeeded()
    assert served()[0]["step"] < 50
    calls.clear()
    run(limit).succeeded()
    assert calls == []
    run(ANY).succeeded()
    assert (folders(), served()[-1]["step"]) == (1, 50)


def test_a_run_is_found_and_dated_without_a_record_of_its_origins(root, calls):
    (model_dir,) = (root / "model").iterdir()
    forget(model_dir / "run.json", "origins", "changes", "trained_at")
    (root / places.LATEST).unlink()
    assert places.find_run("root") == str(model_dir)
    assert places.run_date(str(model_dir)) > "2020"
    run().succeeded()
    assert calls == []


@pytest.mark.slow
def test_an_edited_model_file_is_a_new_run_for_the_chain_and_a_recorded_change_for_the_trainer(tiny):
    shutil.copytree(CHECKOUT / "docs/examples", "project")
    settings = [f"data.source={tiny.folder}/classes", "data.size=12", "data.channels=3", "train.batch_size=4"]
    flags = ["--config=project/denoiser.yaml", *(f"--set={setting}" for setting in settings)]
    call("pipeline.prepare", *flags, "--data_dir=data").succeeded()
    config, dataset = load_config("project/denoiser.yaml", [*settings, "train.steps=2"]), Dataset.open("data")

    def chosen():
        return run_folder.choose(os.path.abspath("root"), config, dataset, None).model_dir

    first = chosen()
    flags += ["--data_dir=data", f"--model_dir={first}", "--mode=train", "--engine=strategy"]
    task(*flags, "--train_steps=1").succeeded()
    Path("project/denoiser.py").touch()
    assert chosen() == first
    Path("project/denoiser.py").write_text(Path("project/denoiser.py").read_text().replace("0.2", "0.3"))
    assert chosen() != first
    assert "from step 1, but the model's file was edited" in task(*flags, "--train_steps=2").succeeded().text
    assert [(row["step"], row["key"]) for row in SavedRun.find(first).changes] == [(1, "the model's file")]


def test_a_backbone_is_known_by_its_weights_and_a_hub_is_asked_only_for_a_new_run(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(pretrained, "digest_for", lambda config: asked.append(config.model.backbone) or "today")

    def with_backbone(name):
        config = load_config("times_table")
        return config.model_copy(update={"model": config.model.model_copy(update={"backbone": name})})

    for name, expected in (("owner/name", "then"), (str(tmp_path), "today")):
        saved = SavedRun(with_backbone(name), None, "", "", 1, None, Origins(None, None, "then", 1))
        assert run_definition.origins_of(saved.config, None, {"run": saved}).pretrained == expected
    assert asked == [str(tmp_path)]
    assert run_definition.other_origins(saved, "run", with_backbone("other/name"), None, trains=False)


def test_a_change_that_is_undone_before_a_step_leaves_no_record():
    saved = run_definition.with_changes(SavedRun(None, None, "", "", 1, None, None), {"key": ("a", "b")}, 5)
    assert run_definition.with_changes(saved, {"key": ("b", "a")}, 5).changes == ()
    assert len(run_definition.with_changes(saved, {"key": ("b", "a")}, 6).changes) == 2


def test_a_copied_root_is_evaluated_and_resumed_on_its_own_data(root):
    shutil.move(root, "moved")
    task("--model_dir=moved", "--mode=eval", "--engine=strategy").succeeded()
    task("--model_dir=moved", "--mode=train", "--engine=strategy", "--train_steps=51").succeeded()
    saved = json.loads(next(Path("moved").glob("model/*/run.json")).read_text())
    assert saved["data_dir"].startswith(os.path.abspath("moved/data"))


@pytest.mark.slow
def test_prediction_uses_the_checkpoint_that_is_asked_for(tiny):
    tiny.train("fast_convnet", "run", "--set=train.evaluate_every=2", steps=4, mode="all").succeeded()
    history = json.loads(Path("run/history.json").read_text())
    assert 2 in [int(path.stem.rpartition("-")[2]) for path in Path("run").glob("model.ckpt-*.json")]
    history["evaluations"][0]["rank"] = -9
    Path("run/history.json").write_text(json.dumps(history))
    flags = ["--model_dir=run", "--mode=predict", f"--input={tiny.folder}/classes/val/red", "--output_dir=out"]
    for choice, step in (("best", 2), ("last", 4), ("auto", 2)):
        assert f"(step {step})" in task(*flags, f"--set=export.checkpoint={choice}").succeeded().text
    assert sorted(os.listdir("run/export")) == ["1", "2"]
