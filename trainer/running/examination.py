"""The doctor's checks. Each returns what it found, or raises an InputError that holds the hint."""

import platform
import shutil
from collections.abc import Callable
from typing import Any

from configs.errors import InputError
from configs.schema import Config, check_has_model
from pipeline.artifacts.places import find_run
from pipeline.artifacts.saved_run import SavedRun, checkpoint_steps
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.machines import tpus
from trainer.kernels import runtime
from trainer.running import cuda_libraries, training_data

NAME_WIDTH = 11


def examine(
    config: Config | None,
    data_dir: str | None,
    model_dir: str | None,
    *,
    use_gpu: bool,
    use_tpu: bool,
    tpu_name: str | None,
) -> None:
    given = {"data_dir": data_dir, "model_dir": model_dir}
    folders = {name: storage.normalize(path) for name, path in given.items() if path}
    checks: dict[str, Callable[[], str]] = {
        "Python": lambda: f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "TensorFlow": _tensorflow,
        "Engines": _engines,
        "Devices": lambda: _devices(needs_gpu=use_gpu),
        "CUDA": lambda: cuda_libraries.describe(cuda_libraries.CUDA, _load()),
        "cuDNN": lambda: cuda_libraries.describe(cuda_libraries.CUDNN, _load()),
        "TPU": lambda: _tpu(use_tpu, tpu_name, list(folders.values())),
    }
    if "data_dir" in folders:
        checks["data_dir"] = lambda: _data_dir(folders["data_dir"])
    if "model_dir" in folders:
        checks["model_dir"] = lambda: _model_dir(folders["model_dir"])
    if config:
        checks["GPU step"] = lambda: _step_on_a_gpu(config, folders.get("data_dir"))
    problems = []
    for name, check in checks.items():
        try:
            finding = check()
        except (InputError, OSError) as error:
            problems.append(name)
            finding = f"PROBLEM: {error}"
        print(name.ljust(NAME_WIDTH) + finding.replace("\n", "\n" + " " * NAME_WIDTH), flush=True)
    if problems:
        raise InputError(f"There is a problem with {', '.join(problems)}; the hint is beside it.")


def _load() -> Any:
    generation = tpus.local_generation()
    return runtime.load_tensorflow(tpus.Tpu("local", generation) if generation else None)


def _tensorflow() -> str:
    if runtime.installed_version("tensorflow") and runtime.installed_version("tensorflow-tpu"):
        raise InputError("tensorflow and tensorflow-tpu overwrite each other. Uninstall both, then install one.")
    return f"{_load().__version__}, with Keras {runtime.installed_version('keras')}"


def _engines() -> str:
    obstacle = runtime.estimator_obstacle(None, 1)
    return f"strategy (not estimator: {obstacle})" if obstacle else "estimator, strategy"


def _devices(*, needs_gpu: bool) -> str:
    devices = _load().config.list_physical_devices()
    names = ", ".join(device.name.removeprefix("/physical_device:") for device in devices)
    if (needs_gpu or shutil.which("nvidia-smi")) and "GPU" not in names:
        raise InputError(
            f"{names}. TensorFlow sees no GPU. Check nvidia-smi and "
            f"CUDA_VISIBLE_DEVICES, then run: pip install 'tensorflow[and-cuda]=={_load().__version__}'"
        )
    return names


def _tpu(use_tpu: bool, name: str | None, folders: list[str]) -> str:
    if not (use_tpu or tpus.named_tpu(name) or tpus.local_generation()):
        return "none"
    tpu = tpus.find_tpu(True, name, folders)
    assert tpu is not None
    if not tpu.is_local:
        return f"{tpu.address}, {'which answers' if '://' in tpu.address else 'which a run will look up'}"
    if not _load().config.list_physical_devices("TPU"):
        raise InputError(
            "TensorFlow sees no TPU in this machine. On a TPU VM, install tensorflow-tpu; see docs/accelerators.md."
        )
    return f"{tpu.generation}, in this machine"


def _data_dir(folder: str) -> str:
    dataset = Dataset.find(folder)
    if dataset is None:
        storage.check_writable(folder)
        return f"{folder}: can be read and written; no dataset yet"
    dataset.verify(max_read_bytes=2**30)
    try:
        storage.check_writable(folder)
        access = "can be read and written"
    except InputError:
        access = "can be read but not written, which is enough to train"
    return f"{folder}: {access}; {dataset.count('train'):,} training examples"


def _model_dir(folder: str) -> str:
    folder = find_run(folder)
    storage.check_writable(folder)
    saved, steps = SavedRun.find(folder), checkpoint_steps(folder)
    content = f"{saved.config.name} at step {steps[-1]}" if saved and steps else "no run yet"
    return f"{folder}: can be read and written; {content}"


def _step_on_a_gpu(config: Config, data_dir: str | None) -> str:
    check_has_model(config)
    dataset = Dataset.find(data_dir) if data_dir else None
    _load()

    from trainer.kernels.placement import has_gpu_kernels
    from trainer.learning.step_schema import frozen_model, step_schema
    from trainer.running.gpu_readiness import TracedStep, feature_obstacles

    stored = training_data.open_dataset(config, data_dir).schema if dataset else None
    whole = frozen_model(config, stored)
    lines = [TracedStep(config, whole.feature_schema() if whole else step_schema(config, stored)).verdict()]
    if whole and has_gpu_kernels():
        slow = [f"- The frozen features: {obstacle}" for obstacle in feature_obstacles(whole)]
        lines += slow or ["Every op of the frozen features has a GPU kernel."]
    return "\n".join(lines)
