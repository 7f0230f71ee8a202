"""The gate's measurements, which pipeline.run takes in this fresh process: does an export match its checkpoint,
how does it compare with the served model, and what is its data like?

python -m trainer.running.inspection --model_dir=DIR --data_dir=DIR --export_dir=DIR --split=S --output=FILE
"""

import contextlib
import json
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from configs.errors import InputError
from pipeline.artifacts import pretrained, profiles, resolved_config
from pipeline.artifacts.saved_run import SavedRun
from pipeline.console import command
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.preparation import profiling
from trainer.kernels.runtime import load_tensorflow

if TYPE_CHECKING:
    from trainer.model import Model

EXAMPLES = 4


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    for name in ("model_dir", "data_dir", "export_dir", "split", "output"):
        flags.DEFINE_string(name, None, "Required.", values, required=True)
    flags.DEFINE_string("served_dir", None, "A version to compare the export with.", values)
    flags.DEFINE_string("served_profile", None, "The profile of that version's data.", values)
    flags.DEFINE_string("served_inputs", None, "An .npy file of the split as that version takes it.", values)
    flags.DEFINE_enum("checkpoint", "last", ["last", "best", "auto"], "What was exported.", values)
    flags.DEFINE_string("resolved_config", None, "In place of the run's own config and --checkpoint.", values)
    return command.run_command(_inspect, values, arguments, usage=__doc__)


def _inspect(values: flags.FlagValues, _: list[str]) -> None:
    saved, dataset = SavedRun.find(values.model_dir), Dataset.open(values.data_dir)
    if saved is None:
        raise InputError(f"{values.model_dir} holds no run. Check --model_dir.")
    export = saved.config.export.model_copy(update={"checkpoint": values.checkpoint})
    config = saved.config.model_copy(update={"export": export})
    if values.resolved_config:
        config = resolved_config.read(values.resolved_config)
    load_tensorflow()

    from trainer.evaluating import comparison, scoring
    from trainer.evaluating.chosen_model import load_chosen
    from trainer.evaluating.loaded_export import loaded
    from trainer.exporting import export_check
    from trainer.inputs import batches

    built = load_chosen(values.model_dir, config, saved.schema)[0]
    inputs = next(batches.in_batches(dataset, values.split, EXAMPLES))[saved.schema.input_field]
    with contextlib.ExitStack() as stack:
        try:
            candidate = stack.enter_context(loaded(values.export_dir))
        except InputError:
            Path(values.output).write_text(json.dumps({"damage": "it does not load"}))
            return
        result: dict[str, Any] = {
            "signatures": sorted(candidate.saved_model.signatures),
            "mismatches": export_check.mismatches(candidate.saved_model, built, inputs),
            "ranking_metric": built.ranking_metric,
            "higher_is_better": built.model.higher_is_better,
            "lacks_val": len(dataset.splits) == 1 and saved.schema.holds_images and config.data.val_fraction != 0,
        }
        own_profile = _kept_profile(built.model, dataset, values.model_dir, saved.warm_start)
        if values.served_dir:
            profile = values.served_profile and profiles.read(values.served_profile)
            seen = None
            if profile:
                both = [profile, own_profile] if saved.warm_start else [profile]
                seen = np.concatenate([profiling.seen_rows(own, dataset, values.split) for own in both])
            originals = np.load(values.served_inputs, mmap_mode="r") if values.served_inputs else None
            try:
                with loaded(values.served_dir) as served:
                    sides = comparison.Side(served, originals), comparison.Side(candidate)
                    found = comparison.compare(built, dataset, values.split, *sides, seen)
                result["comparison"] = found | {"version": posixpath.basename(values.served_dir)}
            except (scoring.IncomparableError, InputError) as error:
                result["comparison"] = {"obstacle": str(error)}
    Path(values.output).write_text(json.dumps(result))


def _kept_profile(model: "Model", dataset: Dataset, model_dir: str, warm_start: str | None) -> profiles.Profile:
    from trainer.model import FrozenFeatureModel
    from trainer.running.frozen_features import open_features

    path, digest = storage.join(model_dir, profiles.FILE_NAME), pretrained.digest_for(model.config, model_dir)
    if (kept := profiles.read(path)) and kept.data_digest == dataset.content_digest:
        return kept
    space, schema = None, dataset.schema
    if digest and isinstance(model, FrozenFeatureModel):
        maker = f"{model.settings.name} {digest} {schema.shapes[schema.input_field]} {schema.fit}"
        features = open_features(model, dataset, ["train"], digest, model_dir, True)
        space = profiling.feature_space(maker, features, model.pooled)
    profile = profiling.measure(dataset, space)
    if earlier := warm_start and profiles.read(storage.join(warm_start, profiles.FILE_NAME)):  # It learned those too.
        for kind in profile.trained_on.keys() & earlier.trained_on.keys():
            hashes = [profiles.unpack(own.trained_on[kind]) for own in (profile, earlier)]
            profile.trained_on[kind] = profiles.pack(np.concatenate(hashes))
    profiles.write(path, profile)
    return profile


if __name__ == "__main__":
    command.exit_at_once(main())
