"""The model that a run ships."""

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts import pretrained
from pipeline.schema import Schema
from trainer.evaluating import calibration
from trainer.learning.built_model import BuiltModel
from trainer.learning.checkpoints import STEP_KEY, chosen_state


def load_chosen(model_dir: str, config: Config, schema: Schema) -> tuple[BuiltModel, int]:
    """With the weights of the checkpoint that export.checkpoint names, and that checkpoint's step."""
    state = chosen_state(model_dir, config.export.checkpoint)
    pretrained.for_run(config, model_dir)
    built, step = BuiltModel(config, schema), int(state[STEP_KEY])
    built.load(state)
    if not calibration.restore(built, model_dir, step) and built.model.must_calibrate:
        raise InputError(
            f"Step {step} in {model_dir} has not been evaluated, and this model makes choices on val when it is. "
            "Run `shardline train --mode=eval` on that folder first."
        )
    return built, step
