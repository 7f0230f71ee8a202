"""Each commit that released a format, taken from git, and what it leaves in a user's folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.projects import RELEASES, write_project
from tests.support.commands import CHECKOUT, PATIENCE_SECONDS


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Gives a release's folder, with its `code`, its `facts.json` and the `project` that it worked in."""
    git, folders = ["git", "-C", CHECKOUT], {}

    def used(commit):
        if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
            pytest.skip(f"this checkout's history lacks {commit}; `git fetch --unshallow` brings it")
        if commit not in folders:
            folder = tmp_path_factory.mktemp(commit)
            subprocess.run([*git, "archive", f"--output={folder}/code.zip", commit], check=True)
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
            folders[commit] = folder
        return folders[commit]

    return used


@pytest.fixture(params=RELEASES)
def facts(request, releases, monkeypatch):
    """What a release noted. The test moves into the project as that left it, at the path that its runs recorded."""
    folder = releases(request.param)
    shutil.rmtree(folder / "project")
    shutil.copytree(folder / "untouched", folder / "project")
    monkeypatch.chdir(folder / "project")
    return json.loads((folder / "facts.json").read_text())
