"""Runs the product's commands, in this process for speed or in their own where that is the point."""

import contextlib
import importlib
import io
import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from trainer.kernels.runtime import has_estimator

CHECKOUT = Path(__file__).parents[2]
REAL_DATA = CHECKOUT.parent / "shared" / "data"
PATIENCE_SECONDS = 400  # Only ends a hang.

needs_estimator = pytest.mark.skipif(not has_estimator(), reason="Estimator exists only on TensorFlow 2.15")
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="../shared/data is absent")
ENGINES = [pytest.param("estimator", marks=needs_estimator), "strategy"]
# For what the engine has no part in, or what another model already shows on both.
ONE_ENGINE = [pytest.param("estimator", marks=[needs_estimator, pytest.mark.full]), "strategy"]


class Outcome(NamedTuple):
    code: int
    text: str

    def succeeded(self):
        assert self.code == 0, self.text
        return self

    def refused(self, *phrases, code=2):
        assert self.code == code, self.text
        assert "Traceback" not in self.text
        for phrase in phrases:
            assert phrase in self.text, self.text


def call(module, *flags):
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
        code = importlib.import_module(module).main([str(flag) for flag in flags])
    return Outcome(code, text.getvalue())


def task(*flags):
    return call("trainer.task", *flags)


def run_module_here(module, arguments):
    from pipeline.console.processes import ChildFailedError

    if code := importlib.import_module(module).main(arguments):
        raise ChildFailedError(code)


def run_here(monkeypatch):
    """Makes pipeline.run call its child commands in this process, and returns the list of their flags."""
    calls = []

    def run_module(module, arguments):
        calls.append([module, *(flag for flag in arguments if flag.startswith("--mode="))])
        run_module_here(module, arguments)

    monkeypatch.setattr("pipeline.console.processes.run_module", run_module)
    return calls


def start(module, *flags, python=sys.executable, environment=(), **options):
    return subprocess.Popen(
        [python, "-m", module, *map(str, flags)],
        env={**os.environ, "PYTHONPATH": str(CHECKOUT), **dict(environment)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process):
    try:
        text = process.communicate(timeout=PATIENCE_SECONDS)[0]
    finally:
        process.kill()
    return Outcome(process.returncode, text)


def run(module, *flags, **options):
    return finish(start(module, *flags, **options))


def start_many(commands, **options):
    """Several trainer commands in one new process, which then imports TensorFlow only once."""
    return start("tests.support.many_tasks", json.dumps([[str(flag) for flag in c] for c in commands]), **options)


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def offline_environment():
    """In it, pip finds every pinned package already there, even from a new venv, and never asks an index."""
    return {**os.environ, "PYTHONPATH": sysconfig.get_path("purelib"), "PIP_NO_INDEX": "1"}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def snapshot(folder):
    """Without the checksums that are noted of sources and of results, which depend on what came before."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.match(".cache/sources/*"))
    files = (path for path in files if path.parent.name != ".shardline")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
