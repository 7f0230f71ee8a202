import os
import subprocess
import sys

import pytest

from tests.support.commands import CHECKOUT

DRAW = """
import os
from pipeline.formats import charts
assert charts.to_png(charts.new_figure("title", 1, 1)).startswith(b"\\x89PNG")
import matplotlib
print(os.environ["MPLBACKEND"], dict.get(matplotlib.rcParams, "backend"))
"""


@pytest.mark.parametrize("backend", ["module://matplotlib_inline.backend_inline", "svg"])
def test_charts_need_no_backend_and_leave_the_callers_choice(backend):
    environment = {**os.environ, "MPLBACKEND": backend, "PYTHONPATH": str(CHECKOUT)}
    result = subprocess.run([sys.executable, "-c", DRAW], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("svg svg" if backend == "svg" else backend)
