"""model_dir/stopping.json: how much of its limits a run has used, and so whether it has ended early.

Only a run with train.patience or train.max_minutes has the file.
"""

import dataclasses

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.files import storage

FORMAT_VERSION = 1
FILE_NAME = "stopping.json"


@dataclasses.dataclass(frozen=True)
class Spent:
    step: int = 0  # Of the checkpoint that it describes.
    seconds: float = 0  # Of training, over all restarts.
    evaluations_since_best: int = 0

    @classmethod
    def load(cls, model_dir: str) -> "Spent":
        path, cure = storage.join(model_dir, FILE_NAME), "Delete it; train.max_minutes then counts from zero."
        document = storage.read_json(path, newest_version=FORMAT_VERSION, cure=cure)
        if document is None:
            return cls()
        try:
            return cls(int(document["step"]), float(document["seconds"]), int(document["evaluations_since_best"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is incomplete ({error}). {cure}") from None

    def save(self, model_dir: str) -> None:
        storage.write_json(storage.join(model_dir, FILE_NAME), {"format_version": FORMAT_VERSION, **vars(self)})

    def reason_to_end(self, config: Config) -> str | None:
        patience, minutes = config.train.patience, config.train.max_minutes
        if patience and self.evaluations_since_best >= patience:
            return f"train.patience={patience} evaluations on val brought no gain"
        if minutes and self.seconds >= 60 * minutes:
            return f"its time, train.max_minutes={minutes:g}, is up"
        return None


def ended_at(model_dir: str, config: Config) -> int | None:
    """The newest checkpoint's step, if under this config's limits the run goes no further."""
    spent = Spent.load(model_dir)
    return spent.step if spent.reason_to_end(config) and checkpoint_steps(model_dir)[-1:] == [spent.step] else None
