"""The manual is current, its links lead somewhere, and the README's commands work. The tutorial has its own test."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from configs.reference import reference
from tests.support import backbones
from tests.support.commands import CHECKOUT, PATIENCE_SECONDS, Outcome, free_port
from tests.support.photos import class_folders, tinted
from tests.support.pictures import write

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
SHARED = CHECKOUT.parent / "shared/data"
BRIEF = "--set=schedule.total_steps=2 --set=gate.beat_baseline=false"
# What a command gets added, so that it ends soon and downloads nothing.
ADDED = {
    "deploy/local.sh": "--set=schedule.total_steps=200",
    "deploy/local.sh test": "tests/configs",
    "shardline run --config=facades_small": f"{BRIEF} --source={SHARED}/facades",
    "shardline run --config=mnist_autoencoder": f"{BRIEF} --source={SHARED}/mnist",
    "shardline run --config=cifar10_best": f"{BRIEF} --source=my_images --batch_size=8 --set=data.val_fraction=0.2",
}


def test_the_reference_of_keys_is_current():
    assert (CHECKOUT / "docs/keys.md").read_text() == reference() + "\n", "Run the command at the top of that page."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if heading else []
        assert not heading or heading in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in titles]


def test_every_page_is_reached_from_the_readme_and_every_key_that_a_page_names_exists():
    keys = set(re.findall(r"(?m)^\| `([\w.]+)`", reference()))
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key} - {"optimizers"})
    for page in PAGES[2:]:
        assert str(page.relative_to(CHECKOUT)) in PAGES[0].read_text()
        named = set(re.findall(rf"(?:`|=')?(?<=[`='])((?:{sections})\.[a-z_]+)", page.read_text()))
        assert {
            key
            for key in named - keys
            if not re.search(r"\.(txt|yaml|csv|onnx|tflite|safetensors|ckpt|model_int)$", key)
        } == set()


def finishes(*words):
    finished = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=PATIENCE_SECONDS
    )
    Outcome(finished.returncode, finished.stdout).succeeded()


def serves(line):
    port = free_port()
    with subprocess.Popen([*shlex.split(line), f"--port={port}"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any(f":{port}" in own for own in server.stdout)
            assert b"<html" in urllib.request.urlopen(f"http://127.0.0.1:{port}").read()
        finally:
            server.terminate()


@pytest.mark.full
@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")
def test_every_command_of_the_readme_works(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SHARDLINE_VENV", sys.prefix)
    monkeypatch.delenv("PYTHON", raising=False)
    Path(".venv").symlink_to(sys.prefix)
    backbones.dinov2("facebook/dinov2-small", patch=56)  # A folder wins over the hub's name.
    shutil.move(Path(class_folders("drawn", train=(20, 20, 20)), "train"), "my_images")
    write("new_images", {"1.jpg": tinted(600, "red")})
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", PAGES[0].read_text()):
        if language == "python":
            finishes(sys.executable, "-c", block)
            continue
        for line in (line.partition("#")[0].strip() for line in block.splitlines()):
            if line.startswith(("shardline review", "shardline serve")):
                serves(line)
            else:
                finishes("bash", "-ec", f"{line.replace('deploy/', f'{CHECKOUT}/deploy/')} {ADDED.get(line, '')}")
    assert "1.jpg,red" in Path("results/predictions.csv").read_text()
    assert len(list(Path("runs").glob("*/serving/1/saved_model.pb"))) == 5
