"""The config as the pipeline resolved it, handed to a child process whole, so that both work from the same values."""

import contextlib
import tempfile
from collections.abc import Iterator

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts.trials import Thresholds
from pipeline.files.documents import Document


class Resolved(Document):
    FILE, HINT = "config.json", "Use --config for a file of your own."

    config: Config
    thresholds: Thresholds | None = None  # With these, even none, the run is a search's trial.


@contextlib.contextmanager
def written(config: Config, thresholds: Thresholds | None = None) -> Iterator[str]:
    """Yields the flag that names it."""
    with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
        Resolved(config=config, thresholds=thresholds).save(scratch, mode="json")
        yield f"--resolved_config={scratch}"


def read(folder: str) -> Resolved:
    if found := Resolved.load(folder):
        return found
    raise InputError(f"{folder} holds no config that `shardline run` resolved. {Resolved.HINT}")
