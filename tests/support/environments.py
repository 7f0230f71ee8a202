"""A new virtual environment that holds the pinned packages and nothing else, made with no network."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.commands import CHECKOUT

STACK = "current" if sys.version_info >= (3, 12) else "estimator"


def pinned_environment(folder):
    """Links to this environment's copies, so that a package that only the tests install cannot hide a fault."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = Path(folder).glob("lib/*/site-packages")
    for pin in map(Requirement, (CHECKOUT / f"deploy/requirements-{STACK}.txt").read_text().splitlines()):
        if pin.marker is None or pin.marker.evaluate():
            installed = importlib.metadata.distribution(pin.name)
            # Otherwise pip would replace it, through the link.
            assert installed.version in pin.specifier, f"{pin} is not installed; run deploy/local.sh test"
            for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(installed.locate_file(name))
    return Path(folder).absolute()


def unaided_variables():
    """Nothing in them leads to the checkout, and pip asks no index."""
    return {**{name: value for name, value in os.environ.items() if name != "PYTHONPATH"}, "PIP_NO_INDEX": "1"}
