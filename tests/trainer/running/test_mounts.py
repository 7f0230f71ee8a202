"""A model_dir and a root on a mount such as Drive or gcsfuse."""

import shutil
import subprocess
import sys

import pytest

from pipeline.release.registry import Registry
from tests.support.commands import CHECKOUT, finish, run, start_many
from tests.support.tiny import STEPS, assert_identical, state

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("times_table"),
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it needs Linux and a C compiler"),
]


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Only in processes that the test starts."""
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "mount.so", CHECKOUT / "tests/support/mount.c", "-ldl"], check=True)
    folder = tmp_path / "My Drive"
    (folder / "probe").mkdir(parents=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "mount.so"))
    monkeypatch.setenv("POOR_MOUNT", str(folder))
    rename = [sys.executable, "-c", "import os, sys; os.rename(*sys.argv[1:])", folder / "probe", folder / "moved"]
    assert b"Too many open files" in subprocess.run(rename, capture_output=True).stderr
    return folder


def test_a_model_dir_resumes_to_the_same_weights_and_exports(tiny, mount):
    model_dir = mount / "run"
    commands = [tiny.flags("times_table", model_dir, steps=7), [f"--model_dir={model_dir}", f"--train_steps={STEPS}"]]
    commands[1].append("--engine=strategy")
    assert "Resuming from step 7" in finish(start_many(commands)).succeeded().text
    assert_identical(state(model_dir), state(tiny.finished("times_table")))
    assert len(list(model_dir.glob("export/*/saved_model.pb"))) == 1
    assert list(mount.rglob("*.partial")) == []


@pytest.mark.full
def test_a_root_is_prepared_trained_gated_and_pushed(tiny, mount):
    flags = [f"--config={tiny.config('times_table')}", f"--root={mount}/root", "--set=gate.beat_baseline=false"]
    run("pipeline.run", *flags).succeeded()
    assert "already served" in run("pipeline.run", *flags).succeeded().text
    assert len(Registry(f"{mount}/root").versions()) == 1
    assert (mount / "root/serving/1/saved_model.pb").is_file()
    assert list(mount.rglob("*.partial")) == []
