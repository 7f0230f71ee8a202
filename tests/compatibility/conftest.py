"""The released commit, taken from git, and what it leaves in a user's folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.projects import write_project
from tests.support.commands import CHECKOUT, PATIENCE_SECONDS

RELEASE = "b4d5964"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with the released `code`, its `facts.json` and the `project` that it worked in."""
    git = ["git", "-C", CHECKOUT]
    if subprocess.run([*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"this checkout's history lacks {RELEASE}; `git fetch --unshallow` brings it")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run([*git, "archive", f"--output={folder}/code.zip", RELEASE], check=True)
    shutil.unpack_archive(folder / "code.zip", folder / "code")
    write_project(folder / "project")
    finished = subprocess.run(
        [sys.executable, Path(__file__).with_name("use_release.py"), folder],
        cwd=folder / "project",
        env={**os.environ, "PYTHONPATH": str(folder / "code"), "SHARDLINE_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    shutil.copytree(folder / "project", folder / "untouched")
    return folder


@pytest.fixture
def facts(released):
    return json.loads((released / "facts.json").read_text())


@pytest.fixture
def project(released, monkeypatch):
    """Moves into the project as the release left it. It keeps its path, which its runs have recorded."""
    shutil.rmtree(released / "project")
    shutil.copytree(released / "untouched", released / "project")
    monkeypatch.chdir(released / "project")
