import shutil

import pytest

import tests.support.devices  # noqa: F401
from pipeline.release.registry import Registry
from tests.pipeline.release.roots import run
from tests.support.commands import run_here


@pytest.fixture
def calls(monkeypatch):
    return run_here(monkeypatch)


@pytest.fixture(scope="session")
def first_root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "root"
    with pytest.MonkeyPatch.context() as patch:
        run_here(patch)
        run(root=folder).succeeded()
    return folder


@pytest.fixture
def root(first_root, calls, tmp_path):
    """./root, with one run of 50 steps that is served."""
    folder = shutil.copytree(first_root, tmp_path / "root")
    Registry(str(folder)).follow_move()
    return folder
