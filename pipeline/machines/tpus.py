"""Finds the TPU that a command means, without TensorFlow, so that a mistake fails before any work."""

import dataclasses
import importlib.metadata
import importlib.util
import os
import socket
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from configs.errors import InputError
from pipeline.files import storage

GOOGLE_PCI_VENDOR = "0x1ae0"
# v2 and v3, v4, v5p, v5e, v6e. Google's network cards and disks share the vendor id.
TPU_PCI_DEVICES = {"0x0027": "v2/v3", "0x005e": "v4", "0x0062": "v5p", "0x0063": "v5e", "0x006f": "v6e"}
ESTIMATOR_GENERATIONS = ("v2/v3", "v4")
PCI_FOLDER = Path("/sys/bus/pci/devices")
DEVICE_FOLDER = Path("/dev")
NODE_PORT = 8470
CONNECT_SECONDS = 3


@dataclasses.dataclass(frozen=True)
class Tpu:
    address: str  # "local", a name, or grpc://HOST:PORT.
    generation: str | None = None  # Known for chips in this machine.

    @property
    def is_local(self) -> bool:
        return self.address == "local"


def local_generation() -> str | None:
    for device in sorted(PCI_FOLDER.glob("*")):
        vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
        if vendor == GOOGLE_PCI_VENDOR and model in TPU_PCI_DEVICES:
            return TPU_PCI_DEVICES[model]
    return None


def named_tpu(flag: str | None) -> str | None:
    address = flag or os.environ.get("TPU_NAME") or os.environ.get("COLAB_TPU_ADDR")
    return f"grpc://{address}" if address and ":" in address and "://" not in address else address


def find_tpu(use_tpu: bool, flag: str | None, paths: Iterable[str]) -> Tpu | None:
    """`paths` are the folders that the TPU's host must be able to reach."""
    if not use_tpu:
        if flag:
            raise InputError(f"--tpu={flag} does nothing without --use_tpu. Add --use_tpu, or remove --tpu.")
        return None
    address, generation = named_tpu(flag), local_generation()
    if address is None and generation is None:
        raise InputError(
            "--use_tpu was given, but this machine has no TPU, and neither --tpu, TPU_NAME nor COLAB_TPU_ADDR "
            "names one. Name a TPU, choose a TPU runtime, or remove --use_tpu."
        )
    if address in (None, "local"):
        _check_present(generation)
        return Tpu("local", generation)
    assert address is not None
    for path in paths:
        if not storage.is_remote(path):
            raise InputError(
                f"The remote TPU {address} cannot reach the local path {path}. "
                "Use gs://BUCKET/PATH, or pass --tpu=local on a TPU VM."
            )
    if address.startswith("grpc://"):
        _check_reachable(address)
    elif not all(map(importlib.util.find_spec, ("googleapiclient", "oauth2client"))):
        raise InputError(
            f"Finding the TPU {address} by name needs two more packages. Run `pip install google-api-python-client "
            "oauth2client`, or pass --tpu=grpc://HOST:PORT, or --tpu=local on a TPU VM."
        )
    return Tpu(address, generation)


def _check_present(generation: str | None) -> None:
    """With libtpu and no chip, tensorflow-tpu would end in a segmentation fault."""
    has_device_file = any(DEVICE_FOLDER.glob("accel*")) or any(DEVICE_FOLDER.glob("vfio/[0-9]*"))
    if generation is None and not has_device_file and any(importlib.metadata.distributions(name="tensorflow-tpu")):
        raise InputError(
            "--tpu=local was given, but this machine has no TPU. Choose a TPU runtime, or remove --use_tpu."
        )


def _check_reachable(address: str) -> None:
    """TensorFlow would retry for hours."""
    try:
        parts = urllib.parse.urlsplit(address.split(",")[0])
        socket.create_connection((parts.hostname, parts.port or NODE_PORT), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No TPU answers at {address} ({error}). Check the address, and that it is running.") from None
