"""model_dir/stopping.json: how much of its limits a run has used, and so whether it has ended early.

Only a run with train.patience or train.max_minutes has the file.
"""

from configs.schema import Config
from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.files.documents import Document


class Spent(Document):
    FILE, HINT = "stopping.json", "Delete it; train.max_minutes then counts from zero."

    step: int = 0  # Of the checkpoint that it describes.
    seconds: float = 0  # Of training, over all restarts.
    evaluations_since_best: int = 0

    def reason_to_end(self, config: Config) -> str | None:
        patience, minutes = config.train.patience, config.train.max_minutes
        if patience and self.evaluations_since_best >= patience:
            return f"train.patience={patience} evaluations on val brought no gain"
        if minutes and self.seconds >= 60 * minutes:
            return f"its time, train.max_minutes={minutes:g}, is up"
        return None


def ended_at(model_dir: str, config: Config) -> int | None:
    """The newest checkpoint's step, if under this config's limits the run goes no further."""
    spent = Spent.load(model_dir) or Spent()
    return spent.step if spent.reason_to_end(config) and checkpoint_steps(model_dir)[-1:] == [spent.step] else None
