import contextlib
import gc
import os
import re
import types
import warnings

import pytest
from hypothesis import settings

# Before any Google library loads: without these, each would ask the cloud's metadata server for credentials.
os.environ.update(NO_GCE_CHECK="true", GOOGLE_AUTH_TOKEN_FOR_TESTING="test", TF_CPP_MIN_LOG_LEVEL="3")
os.environ.update(TPU_SKIP_MDS_QUERY="true", JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="-1")
for name in ("TPU_NAME", "COLAB_TPU_ADDR", "TF_CONFIG", "SHARDLINE_MIRROR", "GOOGLE_APPLICATION_CREDENTIALS"):
    os.environ.pop(name, None)
for name in ("http_proxy", "https_proxy", "all_proxy"):
    os.environ.pop(name, None)
    os.environ.pop(name.upper(), None)

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Default folders such as ./runs and the download cache land in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def frozen_leftovers():
    """The trainer collects garbage when it ends, and would walk all that TensorFlow keeps from earlier tests."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def backbone_in_this_process():
    """Preparing for a model with a backbone would start TensorFlow anew in every test."""
    from tests.support.commands import run_module_here

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.preparation.embedding.processes", types.SimpleNamespace(run_module=run_module_here))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_spare_process():
    """Most tests run a command's children in this process, and a spare would import TensorFlow for nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.run.processes", types.SimpleNamespace(with_spare=contextlib.nullcontext))
        yield


@pytest.fixture(autouse=True, scope="session")
def our_deprecations_fail():
    """Most tests run on NumPy 1, which only warns of what Colab's NumPy refuses, such as a str times a NumPy bool."""

    def simplefilter(action):  # A command silences all warnings with it.
        warnings.simplefilter(action)
        warnings.filterwarnings("error", category=DeprecationWarning, module="(configs|pipeline|shardline|trainer)")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.console.command.warnings", types.SimpleNamespace(simplefilter=simplefilter))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.support.tiny import TinyRuns

    return TinyRuns(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    from tests.support.cloud import running_cloud

    with running_cloud(tmp_path) as proxy:
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        yield proxy


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--full", action="store_true", help="also run the tests marked slow or full")
    parser.addoption("--expected_skips", help="a regular expression; a skip for any other reason is a failure")


def pytest_collection_modifyitems(config, items):
    unwanted = () if config.getoption("--full") else ("full",) if config.getoption("--slow") else ("slow", "full")
    left_out = {item for item in items if any(map(item.get_closest_marker, unwanted))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def fail_unexpected_skip(report, config):
    expected = config.getoption("--expected_skips")
    if expected is not None and report.skipped and not re.search(expected, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This skip was not expected. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_unexpected_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_unexpected_skip((yield), collector.config)
