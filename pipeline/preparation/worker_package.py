"""Packs the code that remote workers run into a wheel. Only one that runs a network needs TensorFlow.

It is made from the installed files, so it works from a checkout and from an installed wheel alike.
"""

import importlib.metadata
import os
from pathlib import Path

import pipeline

NAME, VERSION = "shardline_worker", "1"
# Codecs are pinned to the launcher's versions, so that workers decode to the same pixels.
PINNED = ("pillow", "imagecodecs", "pillow-heif", "tifffile")
TENSORFLOW = ("tensorflow", "keras", "safetensors")
TRAINER = ("huggingface_hub", "matplotlib", "tqdm")
UNPINNED = ("absl-py", "google-cloud-storage", "google-crc32c", "numpy", "pydantic>=2.7", "ruamel.yaml", "scipy")


def build_wheel(folder: str, *, needs_tensorflow: bool = False) -> str:
    from wheel.wheelfile import WheelFile  # Workers import this module too, and need not have that package.

    path = os.path.join(folder, f"{NAME}-{VERSION}-py3-none-any.whl")
    requires = "".join(f"Requires-Dist: {requirement}\n" for requirement in _requirements(needs_tensorflow))
    with WheelFile(path, "w") as wheel:
        for package in ("configs", "pipeline", *["trainer"] * needs_tensorflow):
            root = Path(pipeline.__path__[0]).with_name(package)
            for file in sorted(root.rglob("*.py")):
                wheel.writestr(file.relative_to(root.parent).as_posix(), file.read_bytes())
        info = wheel.dist_info_path
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n{requires}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return path


def _requirements(needs_tensorflow: bool) -> list[str]:
    requirements = [*UNPINNED, *TRAINER * needs_tensorflow]
    for name in (*PINNED, *TENSORFLOW * needs_tensorflow):
        try:
            requirements.append(f"{name}=={importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            # An optional codec stays out. TensorFlow does not, though dataflow.sh launches without it.
            requirements += [name] if name in TENSORFLOW else []
    return requirements
