"""model_dir/run.json: what a run was started with, so that later commands need only --model_dir."""

import contextlib
import dataclasses
import re
from typing import Any

from configs import migrations
from configs.errors import InputError
from configs.loader import build_config
from configs.schema import Config
from pipeline.artifacts.history import History
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.schema import Schema

FORMAT_VERSION = 1
FILE_NAME = "run.json"
CHECKPOINT_FILE = re.compile(r"model\.ckpt-(\d+)\.(json|index|data-00000-of-00001)")


@dataclasses.dataclass(frozen=True)
class Origins:
    """What a run's weights come from, besides its config and its data. Files are known by their content's digest."""

    model_file: str | None
    warm_start: str | None
    pretrained: str | None
    stage_version: int


@dataclasses.dataclass(frozen=True)
class SavedRun:
    config: Config
    schema: Schema
    data_dir: str
    data_digest: str
    batch_size: int  # Global, so that a run keeps its batch when it moves to more or fewer replicas.
    warm_start: str | None
    origins: Origins
    changes: tuple[dict[str, Any], ...] = ()  # What was adjusted on the way: step, key, before and after.
    trained_at: str | None = None

    @classmethod
    def find(cls, model_dir: str) -> "SavedRun | None":
        path, hint = storage.join(model_dir, FILE_NAME), "Restore it, or use another folder."
        document: Any = storage.read_json(path, newest_version=FORMAT_VERSION, hint=hint)
        if document is None:
            return None
        try:
            document = migrations.run(document)
            return cls(
                build_config(document["config"]),
                Schema.from_json(document["schema"]),
                _follow_data(model_dir, document["data_dir"], document["data_digest"]),
                document["data_digest"],
                document["batch_size"],
                document["warm_start"],
                Origins(**document["origins"]),
                tuple(document["changes"]),
                document["trained_at"],
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is incomplete ({error}). {hint}") from None

    def save(self, model_dir: str) -> None:
        document = dataclasses.asdict(self) | {
            "config": self.config.model_dump(mode="json"),
            "schema": self.schema.to_json(),
        }
        storage.write_json(storage.join(model_dir, FILE_NAME), {"format_version": FORMAT_VERSION, **document})


def checkpoint_steps(model_dir: str) -> list[int]:
    """The steps of the finished checkpoints, oldest first."""
    matches = (CHECKPOINT_FILE.fullmatch(entry.name) for entry in storage.list_files(model_dir, recursive=False))
    return sorted(int(match[1]) for match in matches if match and match[2] == "json")


def chosen_step(model_dir: str, choice: str) -> int | None:
    """The step of the checkpoint that `choice`, a value of export.checkpoint, stands for."""
    steps = checkpoint_steps(model_dir)
    if choice == "last":
        return max(steps, default=None)
    best = History.until(model_dir).best_step(steps)
    return max(steps, default=None) if best is None and choice == "auto" else best


def _follow_data(model_dir: str, data_dir: str, digest: str) -> str:
    """A root that was moved or copied took its data along: from `a/data/x`, the run `b/model/y` uses `b/data/x`."""
    beside = "/".join([*model_dir.split("/")[:-2], *data_dir.split("/")[-2:]])
    if beside != data_dir and model_dir.removeprefix("gs://").count("/") >= 2:
        with contextlib.suppress(InputError, OSError):
            if (dataset := Dataset.find(beside)) and dataset.content_digest == digest:
                return dataset.folder
    return data_dir
