"""Compares the NVIDIA libraries that TensorFlow was built for with those on this machine."""

import ctypes
import importlib.metadata
import re
import shutil
from typing import Any, NamedTuple

from configs.errors import InputError
from trainer.kernels.runtime import installed_version

# Later ones have no kernels for cards before Turing, such as V100, P100 and P4.
LAST_CUDNN_FOR_OLD_CARDS, TURING = "9.10.2.21", (7, 5)


class Library(NamedTuple):
    build_key: str
    package: str
    file_name: str


CUDA = Library("cuda_version", "nvidia-cuda-runtime", "libcudart.so")
CUDNN = Library("cudnn_version", "nvidia-cudnn", "libcudnn.so")


def describe(library: Library, tf: Any) -> str:
    build = tf.sysconfig.get_build_info()
    if not build.get("is_cuda_build"):
        return "this TensorFlow is built without it"
    package, required = _requirement(library)
    built = build.get(library.build_key) or required  # TensorFlow 2.22's build information names no version.
    gpus = tf.config.list_physical_devices("GPU")
    found = (_loaded_version(library, _numbers(built)[0]) if built else None) or installed_version(package)
    heading = f"built for {built or 'a version that it does not name'}"
    if found is None:
        if gpus:
            return f"{heading}; TensorFlow has found its own copy"
        if shutil.which("nvidia-smi"):
            raise InputError(f"{heading}, but not found. Run: pip install 'tensorflow[and-cuda]=={tf.__version__}'")
        return f"{heading}; not found, and only a GPU needs it"
    if library is CUDNN and _numbers(found) > _numbers(LAST_CUDNN_FOR_OLD_CARDS):
        for details in map(tf.config.experimental.get_device_details, gpus):
            if details.get("compute_capability", TURING) < TURING:
                raise InputError(
                    f"found {found}, which does not support the {details.get('device_name', 'GPU')}. "
                    f"Run: pip install {package}=={LAST_CUDNN_FOR_OLD_CARDS}"
                )
    return f"{heading}; found {found}"


def _requirement(library: Library) -> tuple[str, str | None]:
    """The package that TensorFlow's `and-cuda` extra installs, and the least version that it takes."""
    requirements = importlib.metadata.requires("tensorflow") if installed_version("tensorflow") else None
    for requirement in requirements or ():
        if match := re.match(rf"({library.package}[\w-]*).*?[>=]=(\d+\.\d+)", requirement):
            return match[1], match[2]
    return library.package, None


def _loaded_version(library: Library, major: int) -> str | None:
    try:
        # By major version, as TensorFlow asks for it, which also finds a copy that it has already loaded.
        loaded = ctypes.CDLL(f"{library.file_name}.{major}")
    except OSError:
        return None
    if library is CUDA:
        number = ctypes.c_int()
        loaded.cudaRuntimeGetVersion(ctypes.byref(number))
        return f"{number.value // 1000}.{number.value % 1000 // 10}"
    major, rest = divmod(loaded.cudnnGetVersion(), 1000 if major < 9 else 10_000)
    return f"{major}.{rest // 100}"


def _numbers(version: str) -> tuple[int, ...]:
    """The major and the minor."""
    return tuple(map(int, version.split(".")[:2]))
