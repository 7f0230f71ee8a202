"""--warm_start: a new run's first weights, from another run."""

from configs.errors import InputError
from pipeline.artifacts.saved_run import SavedRun
from pipeline.console.command import log
from trainer.learning.built_model import State
from trainer.learning.checkpoints import STEP_KEY, chosen_state


def warm_weights(fresh: State, folder: str) -> State:
    """Takes the weights that the other run would export. Only a network's last layer may differ, for new classes."""
    other = SavedRun.find(folder)
    assert other is not None
    old = chosen_state(folder, other.config.export.checkpoint)
    layers = {key: key.rpartition("/")[0] for key in fresh}
    last_layers = set({key.split("/")[1]: layer for key, layer in layers.items()}.values())
    unfit = [key for key, value in fresh.items() if key not in old or old[key].shape != value.shape]
    if wrong := [key for key in unfit if key not in old or layers[key] not in last_layers]:
        raise InputError(f"--warm_start={folder} holds another model: {wrong[0]} does not fit. Use that run's config.")
    log.info("Starting from the weights of step %d in %s.", old[STEP_KEY], folder)
    if unfit:
        log.warning("These have another shape there, so they start afresh: %s", ", ".join(unfit))
    return {key: value if key in unfit else old[key] for key, value in fresh.items()}
