"""Checkpoints in TensorFlow's format, under our own keys, so that each engine resumes the other's.

model.ckpt-N.json holds the checksums and is written last: without it a checkpoint is unfinished.
"""

import json
import os
import tempfile

import numpy as np
import tensorflow as tf

from configs.errors import InputError, flag
from pipeline.artifacts.history import History
from pipeline.artifacts.saved_run import CHECKPOINT_FILE, checkpoint_steps
from pipeline.console.command import log
from pipeline.files import storage
from trainer.learning.averaging import averaged
from trainer.learning.built_model import State, as_tensor

FORMAT_VERSION = 1
STEP_KEY = "global_step"
# State under this prefix shapes no weight. It goes in the .json, so that equal weights give equal checksums.
NOTES = "notes/"
PARTS = ("data-00000-of-00001", "index")


class DamagedCheckpointError(Exception):
    pass


class Checkpoints:
    def __init__(self, model_dir: str) -> None:
        self.model_dir = model_dir
        self.damaged: set[int] = set()

    def steps(self) -> list[int]:
        return [step for step in checkpoint_steps(self.model_dir) if step not in self.damaged]

    def save(self, state: State) -> None:
        step = int(state[STEP_KEY])
        tensors = _without_notes(state)
        notes = {key: np.nan_to_num(value).tolist() for key, value in state.items() if key not in tensors}
        with storage.staging_folder(self.model_dir) as folder, tf.device("CPU:0"):
            prefix = os.path.join(folder, "new")
            try:
                tf.raw_ops.SaveV2(
                    prefix=prefix,
                    tensor_names=list(tensors),
                    shape_and_slices=[""] * len(tensors),
                    tensors=list(map(as_tensor, tensors.values())),
                )
            except tf.errors.OpError as error:
                raise InputError(
                    f"Cannot save step {step} in {self.model_dir}: {error.message.rpartition('; ')[2]}. "
                    "Earlier checkpoints are intact. Free disk space, then run the same command again."
                ) from None
            checksums = {part: storage.file_digest(f"{prefix}.{part}", "sha256") for part in PARTS}
            for part in PARTS:
                storage.move_in(f"{prefix}.{part}", self._path(step, part))
        manifest = {"format_version": FORMAT_VERSION, "sha256": checksums, "notes": notes}
        storage.write_json(self._path(step, "json"), manifest)
        self.damaged.discard(step)

    def keep_only(self, newest: int, best: int | None, *others: int | None) -> None:
        """Points the `checkpoint` file at the newest, then removes the rest, with any unfinished or corrupt ones."""
        steps = self.steps()
        kept = [step for step in steps if step in steps[-newest:] or step in (best, *others)]
        lines = [f'model_checkpoint_path: "model.ckpt-{kept[-1]}"\n']
        lines += [f'all_model_checkpoint_paths: "model.ckpt-{step}"\n' for step in kept]
        storage.write_bytes(storage.join(self.model_dir, "checkpoint"), "".join(lines).encode())
        matches = (CHECKPOINT_FILE.fullmatch(e.name) for e in storage.list_files(self.model_dir, recursive=False))
        for match in sorted((m for m in matches if m and int(m[1]) not in kept), key=lambda m: m[2] != "json"):
            storage.remove(storage.join(self.model_dir, match[0]))

    def load_newest(self) -> State:
        for step in reversed(self.steps()):
            try:
                return self.load(step)
            except DamagedCheckpointError as error:
                log.warning("The checkpoint of step %d is corrupt (%s). Trying the one before it.", step, error)
                self.damaged.add(step)
        raise InputError(
            f"Every checkpoint in {self.model_dir} is corrupt. "
            f"Restore a copy, or start again in another {flag('model_dir')}."
        )

    def load(self, step: int) -> State:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                manifest = json.loads(storage.read_bytes(self._path(step, "json")))
                if manifest["format_version"] > FORMAT_VERSION:
                    raise InputError(f"{self._path(step, 'json')} is from a later release. Upgrade Shardline.")
                notes = {key: np.asarray(value) for key, value in dict(manifest.get("notes", {})).items()}
                for part in PARTS:
                    local_file = storage.fetch(self._path(step, part), scratch)
                    if storage.file_digest(local_file, "sha256") != manifest["sha256"][part]:
                        raise DamagedCheckpointError(f"{os.path.basename(local_file)} has changed since it was saved")
                    # TensorFlow reads a path as a pattern, and a user's folder may have brackets in its name.
                    os.symlink(os.path.abspath(local_file), os.path.join(scratch, f"plain.{part}"))
            except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
                raise DamagedCheckpointError(f"a file is missing or unreadable: {error}") from None
            reader = tf.train.load_checkpoint(os.path.join(scratch, "plain"))
            keys = sorted(reader.get_variable_to_shape_map())
            return {key: np.asarray(reader.get_tensor(key)) for key in keys} | notes

    def _path(self, step: int, part: str) -> str:
        return storage.join(self.model_dir, f"model.ckpt-{step}.{part}")


def chosen_state(model_dir: str, choice: str) -> State:
    """What a run ships: `choice` is a value of export.checkpoint, with the averaged weights if it has any."""
    checkpoints = Checkpoints(model_dir)
    hint = "Use --set=export.checkpoint=last."
    best = None if choice == "last" else History.until(model_dir).best_step(among=checkpoints.steps())
    if best is None and choice == "best":
        raise InputError(f"{model_dir} has no best checkpoint: only evaluations on val in training choose one. {hint}")
    try:
        return averaged(_without_notes(checkpoints.load_newest() if best is None else checkpoints.load(best)))
    except DamagedCheckpointError as error:
        raise InputError(f"The best checkpoint, of step {best}, is corrupt ({error}). {hint}") from None


def _without_notes(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith(NOTES)}
