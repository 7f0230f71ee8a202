"""Which machine carries a GPU, and which TensorFlow has kernels for it."""

import re

from configs.errors import InputError

# Ubuntu 22.04 has Python 3.10, and so gets TensorFlow 2.15. Ubuntu 24.04 has Python 3.12, and gets the current one.
ESTIMATOR_IMAGE = "common-cu129-ubuntu-2204-nvidia-580"
CURRENT_IMAGE = "common-cu129-ubuntu-2404-nvidia-580"
IMAGE_PROJECT = "deeplearning-platform-release"
GENERAL_MACHINE = "n1-standard-8"
ATTACHED_GPUS = {"p4": (1, 2, 4), "v100": (1, 2, 4, 8), "t4": (1, 2, 4)}  # With the counts that a machine takes.
BEFORE_TURING = ("p4", "v100")  # The open kernel module in IMAGE_PROJECT's images cannot drive these.
RETIRED_GPUS = ("k80", "p100")
SPOT_ONLY_MACHINES = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g")
# GPUs that are built into their machines: the machine type for each count.
MACHINES = {
    "l4": {1: "g2-standard-8", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"},
    "a100": {count: f"a2-highgpu-{count}g" for count in (1, 2, 4, 8)},
    "a100-80gb": {count: f"a2-ultragpu-{count}g" for count in (1, 2, 4, 8)},
    "h100-80gb": {count: f"a3-highgpu-{count}g" for count in (1, 2, 4, 8)},
    "h100-mega-80gb": {8: "a3-megagpu-8g"},
    "h200-141gb": {8: "a3-ultragpu-8g"},
    "b200": {8: "a4-highgpu-8g"},
    "rtx-pro-6000": {count: f"g4-standard-{48 * count}" for count in (1, 2, 4, 8)},
}
# TensorFlow 2.15's kernels end at compute capability 8. The list is closed, so a future GPU counts as new.
OLDER_GPUS = (*ATTACHED_GPUS, "l4", "a100", "a100-80gb")
OLDER_MACHINES = ("a2", "g2")


def machine_for(gpu: str | None, count: int) -> str:
    if gpu is None or (name := _short_name(gpu)) in (*ATTACHED_GPUS, *RETIRED_GPUS):
        return GENERAL_MACHINE
    if name not in MACHINES:
        raise InputError(f"The machine for --gpu={gpu} is not known. Check the name, or add --machine_type.")
    if count not in MACHINES[name]:
        counts = " or ".join(f"--gpu_count={known}" for known in MACHINES[name])
        raise InputError(f"No machine has {count} of {gpu}. Pass {counts}, or name a --machine_type.")
    return MACHINES[name][count]


def check_offered(gpu: str | None, count: int, machine_type: str, *, is_spot: bool, image: str = "") -> None:
    """Refuses before any upload what Google would refuse, or what could not run. `image` holds its project."""
    name, hint = _short_name(gpu or ""), "Use an L4: --gpu=nvidia-l4."
    if name in RETIRED_GPUS:
        raise InputError(f"Google has retired {gpu}. {hint}")
    if name in BEFORE_TURING and IMAGE_PROJECT in image:
        raise InputError(
            f"The driver in the images of {IMAGE_PROJECT} cannot run {gpu}. {hint} Or name your own image."
        )
    if name in ATTACHED_GPUS and not (count in ATTACHED_GPUS[name] and machine_type.startswith(("n1-", "custom-"))):
        counts = " or ".join(map(str, ATTACHED_GPUS[name]))
        raise InputError(f"{gpu} goes in an N1 machine, {counts} at a time. Check --machine_type and --gpu_count.")
    if name in MACHINES and machine_type[:3] != next(iter(MACHINES[name].values()))[:3]:
        raise InputError(f"{machine_type} cannot carry {gpu}. Leave --machine_type out.")
    if machine_type in SPOT_ONLY_MACHINES and not is_spot:
        raise InputError(f"Google does not rent {machine_type} on demand. Add --spot, or take --gpu_count=8.")


def has_gpus_built_in(machine_type: str) -> bool:
    return bool(re.match(r"[ag]\d", machine_type))


def needs_current_stack(gpu: str | None, machine_type: str) -> bool:
    if has_gpus_built_in(machine_type):
        return machine_type.partition("-")[0] not in OLDER_MACHINES
    return gpu is not None and _short_name(gpu) not in OLDER_GPUS


def _short_name(gpu: str) -> str:
    """Compute Engine's nvidia-tesla-t4 and Vertex AI's NVIDIA_TESLA_T4 are both t4."""
    return re.sub("^(nvidia-)?(tesla-)?", "", gpu.lower().replace("_", "-")).removesuffix("-vws")
