"""The command and the library, beside a user's own pipeline.py, trainer.py and configs folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardline
from shardline import cli
from tests.support.commands import CHECKOUT, finish, start
from tests.support.pictures import write

TABLE = {"train.steps": 20, "train.log_every": 10, "runtime.xla": False, "gate.beat_baseline": False}
THEIRS = dict.fromkeys(("pipeline.py", "trainer.py", "configs/__init__.py"), b"THEIRS = True\n")
MODEL = (CHECKOUT / "trainer/models/times_table.py").read_bytes().replace(b"self.settings.width", b"3")

SCRIPT = """
import logging, signal, sys, threading, warnings
import trainer
import shardline

def state():
    return [*warnings.filters], [*logging.root.handlers], signal.getsignal(signal.SIGINT), [*sys.path], [*sys.meta_path]

before, caught = state(), []
def call():
    try:
        shardline.run("times_table", settings={"train.stepz": 1})
    except shardline.InputError as error:
        caught.append(str(error))
thread = threading.Thread(target=call)
thread.start()
thread.join()
assert caught == ["The config key train.stepz does not exist. Did you mean train.steps?"], caught
assert state() == before
import configs
assert sys.modules["trainer"] is trainer and trainer.THEIRS and configs.THEIRS
assert not {"numpy", "tensorflow", "PIL"} & sys.modules.keys()
"""


def python(*words):
    environment = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return finish(subprocess.Popen([sys.executable, *words], env=environment, **options))


def test_help_lists_the_commands_and_loads_nothing():
    text = python("-X", "importtime", "-m", "shardline", "--help").succeeded().text
    assert all(f"\n  {name} " in text for name in cli.COMMANDS)
    assert not any(name in text for name in ("pydantic", "numpy", "absl"))


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_each_command_has_its_own_help(name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert cli.main([name, "--help"]) == 0
    assert "--verbose" in capsys.readouterr().out


def test_a_mistyped_command_gets_the_nearest(capsys):
    assert cli.main(["trian"]) == 2
    assert "Did you mean train?" in capsys.readouterr().err


def test_the_command_is_not_shadowed():
    write(".", THEIRS)
    finish(start("shardline", "train", "--mode=eval")).refused("holds no checkpoint")


def test_a_script_called_pipeline_py_keeps_its_own_modules_and_its_process():
    write(".", THEIRS | {"pipeline.py": SCRIPT.encode()})
    python("pipeline.py").succeeded()


@pytest.mark.slow
def test_the_library_trains_a_model_from_the_users_package_twice_and_raises_at_the_gate():
    write(".", THEIRS | {"nets/__init__.py": b"", "nets/mine.py": MODEL})
    settings, seen = TABLE | {"model.name": "nets.mine:TimesTable"}, []
    result = shardline.run("times_table", root=Path("root"), settings=settings, engine="strategy", progress=seen.append)
    assert (result.pushed, result.step, result.served) == (True, 20, os.path.abspath("root/serving/1"))
    assert result.metrics["mse"] > 0
    assert Path(result.model_dir, "run.json").is_file()
    assert re.search(f"shardline run --config=times_table .*--root={result.root}", Path(result.report).read_text())
    assert {(line.step, line.last_step) for line in seen} == {(None, None), (10, 20), (20, 20)}
    again = shardline.run("times_table", root="root", settings=settings, progress=False)
    assert (again.pushed, again.metrics) == (False, result.metrics)
    with pytest.raises(shardline.RefusedError, match="must be at most 0") as caught:
        shardline.run("times_table", root="root", settings=settings | {"gate.at_most": {"mse": 0}})
    assert caught.value.result.metrics == result.metrics


@pytest.mark.slow
def test_an_interrupted_call_waits_for_its_checkpoint():
    def interrupt(progress):
        if progress.step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        settings = {"runtime.xla": False, "schedule.total_steps": 10**8, "train.checkpoint_every": 10**8}
        shardline.run("times_table", root="root", settings=settings, engine="strategy", progress=interrupt)
    assert list(Path("root").glob("model/*/model.ckpt-*.json"))


@pytest.mark.full
def test_a_notebook_sees_progress_and_our_exceptions(monkeypatch):
    from nbclient import NotebookClient
    from nbformat import v4

    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    cell = """
import shardline
try:
    shardline.run("times_table", root="root", split="val", engine="strategy")
except shardline.InputError as error:
    print("caught:", error)
"""
    notebook = NotebookClient(v4.new_notebook(cells=[v4.new_code_cell(cell)]), timeout=400).execute()
    text = "".join(output.get("text", "") for output in notebook.cells[0].outputs)
    assert "81 train" in text
    assert "caught: The dataset" in text


@pytest.mark.slow
def test_a_small_photo_is_predicted_beside_the_users_trainer_py():
    from tests.support.plain_exports import ChannelLabels, write_export

    write_export("export", ChannelLabels, classes=("red", "green"), storage="encoded")
    script = "import numpy, shardline, trainer\n"
    script += "print(shardline.load('export').predict(numpy.full((9, 20, 3), (0, 200, 0), 'uint8'))['class_name'])"
    write(".", THEIRS | {"script.py": script.encode()})
    assert "['green']" in python("script.py").succeeded().text
