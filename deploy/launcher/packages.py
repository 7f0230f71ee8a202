"""What a rented machine installs: this checkout's wheel, the pinned requirements, and a user's own code."""

import os
import re
import shutil
from importlib.util import decode_source
from pathlib import Path

from configs.errors import InputError
from configs.schema import Config
from configs.user_code import OWN_PACKAGES, with_imports
from pipeline.console.processes import failure_of

DEPLOY = Path(__file__).parents[1]
FORMAT_PACKAGES = {
    "saved_model": (),
    "onnx": ("onnx", "onnxruntime", "tf2onnx"),
    "tflite": ("ai-edge-litert",),
    "tvm": ("apache-tvm", "tflite"),
}


def build_wheel(scratch: Path) -> Path:
    """From a copy, so that the checkout gains no build folder, and the wheel no file that was deleted since."""
    for name in OWN_PACKAGES:
        shutil.copytree(DEPLOY.parent / name, scratch / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(DEPLOY.parent / name, scratch / "source")
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    if cause := failure_of(["-c", build], cwd=scratch / "source"):
        raise InputError(f"The wheel does not build: {cause}. Run `pip install -U setuptools`; --verbose says more.")
    return next(scratch.glob("*.whl"))


def requirement_files(kind: str) -> dict[str, str]:
    """A list for each stack, since the machine's own Python decides between them."""
    files = {}
    for stack in ("estimator", "current"):
        text = (DEPLOY / f"requirements-{kind if kind in ('gpu', 'tpu') else stack}.txt").read_text()
        files[f"requirements-{stack}.txt"] = (
            re.sub(r"(?m)^tensorflow==.*\n", "", text) if kind == "tpu-estimator" else text
        )
    return files


def optional_packages(config: Config) -> list[str]:
    """The extras that this job needs, at the versions that the tests use. Photos from a phone may be HEIC."""
    names = ["pillow-heif", *(name for chosen in config.export.formats for name in FORMAT_PACKAGES[chosen])]
    pins = []
    for stack, pythons in (("estimator", "< '3.12'"), ("current", ">= '3.12'")):
        for line in (DEPLOY / f"requirements-{stack}-test.txt").read_text().splitlines():
            if line.partition("==")[0] in names:
                pin, _, marker = line.partition(" ; ")
                pins.append(f"{pin} ; python_full_version {pythons}" + (f" and ({marker})" if marker else ""))
    return pins


def with_neighbours(file: Path) -> dict[str, str]:
    """A module's text, and that of the modules and packages beside it that it imports, however indirectly."""
    file = Path(os.path.abspath(file))
    paths = sorted(path for path in with_imports(file, [file.parent]) if path.is_relative_to(file.parent))
    return {path.relative_to(file.parent).as_posix(): decode_source(path.read_bytes()) for path in paths}
