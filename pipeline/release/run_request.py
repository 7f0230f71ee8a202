"""What `shardline run` or `shardline tune` was asked to do, from its flags."""

import dataclasses
from typing import Any

from absl import flags

from configs.schema import Config, check_has_model
from pipeline.artifacts import exports, places, vertex
from pipeline.console.trainer_flags import DEVICE_FLAGS
from pipeline.files import ownership, storage
from pipeline.machines.allocator import keep_freed_memory
from pipeline.machines.tpus import Tpu, find_tpu
from pipeline.preparation import choosing
from pipeline.release.registry import Registry


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRequest:
    config: Config
    root: str
    split: str | None
    warm_start: str | None
    trainer_flags: list[str]  # Those that are no config keys: the engine and the devices.
    command: str
    result_file: str | None = None
    tpu: Tpu | None = None
    beam_options: Any = None

    @property
    def flags(self) -> tuple[str, ...]:
        """All that are no config keys."""
        given = [f"--{name}={value}" for name in ("split", "warm_start") if (value := getattr(self, name))]
        return (*given, *self.trainer_flags)


def config_from(values: flags.FlagValues) -> Config:
    config = choosing.config_from(values)
    check_has_model(config)
    return config


def from_flags(values: flags.FlagValues, config: Config, typed: str, beam_options: Any = None) -> RunRequest:
    root = storage.normalize(values.root or vertex.folder(vertex.CHECKPOINTS) or f"runs/{config.name}")
    tpu = find_tpu(values.use_tpu, values.tpu, [root])
    exports.check_formats(config.export.formats)
    places.check_may_be_a_root(root)
    Registry(root).follow_move()
    if result_file := values.result_file and storage.normalize(values.result_file):
        _check_result_file(result_file)
    keep_freed_memory()
    return RunRequest(
        config=config,
        root=root,
        split=values.split,
        warm_start=values.warm_start and storage.normalize(values.warm_start),
        trainer_flags=[values[name].serialize() for name in DEVICE_FLAGS if values[name].present],
        command=typed,
        result_file=result_file,
        tpu=tpu,
        beam_options=beam_options,
    )


def _check_result_file(path: str) -> None:
    """It may be absent, empty, or an earlier result."""
    head = storage.read_bytes(path, 0, 2**20) if storage.is_file(path) else b""
    if head and not all(key in head for key in (b'"format_version"', b'"model_dir"', b'"report"')):
        ownership.refuse(path, "--result_file")
