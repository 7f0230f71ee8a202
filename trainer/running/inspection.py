"""The gate's measurements, which pipeline.run takes in this fresh process: does an export match its checkpoint,
how does it compare with the served model, and what is its data like?

python -m trainer.running.inspection --model_dir=DIR --data_dir=DIR --export_dir=DIR --split=S --output=FILE
"""

import collections
import contextlib
import functools
import json
import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from configs.errors import InputError
from pipeline.artifacts import evaluations, exports, pretrained, profiles, resolved_config
from pipeline.artifacts.saved_run import SavedRun
from pipeline.console import command
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.files.content_cache import Cache
from pipeline.preparation import profiling
from pipeline.schema import Schema
from trainer.kernels.runtime import load_tensorflow

EXAMPLES = 4


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    for name in ("model_dir", "data_dir", "export_dir", "split", "output"):
        flags.DEFINE_string(name, None, "Required.", values, required=True)
    flags.DEFINE_string("served_dir", None, "A version to compare the export with.", values)
    flags.DEFINE_string("served_profile", None, "A folder with the profile of that version's data.", values)
    flags.DEFINE_string("served_inputs", None, "An .npy file of the split as that version takes it.", values)
    flags.DEFINE_string("resolved_config", None, "In place of the run's own config.", values)
    return command.run_command(_inspect, values, arguments, usage=__doc__)


def _inspect(values: flags.FlagValues, _: list[str]) -> None:
    saved, dataset = SavedRun.find(values.model_dir), Dataset.open(values.data_dir)
    if saved is None:
        raise InputError(f"{values.model_dir} holds no run. Check --model_dir.")
    config = resolved_config.read(values.resolved_config).config if values.resolved_config else saved.config
    dataset = dataset.seen_by(config.model)
    load_tensorflow()
    from trainer.evaluating import comparison, descriptions, held_out, predictions
    from trainer.evaluating.chosen_model import load_chosen
    from trainer.evaluating.loaded_export import loaded
    from trainer.exporting import export_check
    from trainer.inputs import batches
    from trainer.learning.built_model import BuiltModel
    from trainer.model import FrozenFeatureModel
    from trainer.running.extraction import pixel_recipe
    from trainer.running.frozen_features import open_features, writable_places

    built = host = load_chosen(values.model_dir, config, saved.schema)[0]
    split, features, weights = values.split, None, pretrained.digest_for(config, values.model_dir)
    inputs = next(batches.in_batches(dataset, values.split, 1 if built.is_tiled else EXAMPLES))[
        saved.schema.input_field
    ]
    with contextlib.ExitStack() as stack:
        try:
            candidate = stack.enter_context(loaded(values.export_dir))
        except InputError:
            Path(values.output).write_text(json.dumps({"corruption": "it does not load"}))
            return
        result: dict[str, Any] = {"signatures": sorted(candidate.saved_model.signatures)}

        def predictor(folder: str, schema: Schema, predict: Any, **inputs: Any) -> predictions.Predictor:
            recipe = [exports.content_digest(folder), pixel_recipe(dataset.schema), sorted(host.task.compared_outputs)]
            root = writable_places(dataset, values.model_dir)[1]
            cache = Cache(root, "predictions", recipe, posixpath.basename(values.model_dir))
            return predictions.Predictor(schema, cache, predict, **inputs)

        if weights and isinstance(built.model, FrozenFeatureModel) and not built.is_tiled:
            # The export passes only if it matches its checkpoint, so the head answers for it, and no backbone runs.
            splits = [name for name in dataset.splits if name in ("train", split)]
            features = open_features(built.model, dataset, splits, weights, values.model_dir, judged={split})
            host = BuiltModel(config, features.schema)
            host.load(built.values())
            path = storage.join(values.model_dir, evaluations.OUT_OF_FOLD)
            known = held_out.known(path, dataset, split, None) if dataset.stored_as(split) != [split] else {}
            own = predictor(values.export_dir, saved.schema, host.predict_stored, features=features, out_of_fold=known)
            if config.gate.compare:  # Kept for when this model is the served one.
                collections.deque(own.on(host, dataset, split, np.arange(dataset.count(split)), keeps=True), 0)
        else:
            own = predictor(values.export_dir, saved.schema, candidate.serve)
        result |= {"ranking_metric": host.ranking_metric, "higher_is_better": host.model.higher_is_better}
        result["lacks_val"] = len(dataset.splits) == 1 and not host.task.is_exhaustive and config.data.val_fraction != 0
        stack.callback((beside := ThreadPoolExecutor(1)).shutdown, wait=False)  # Only for work without TensorFlow.
        own_profile = beside.submit(_kept_profile, built.model, dataset, features, values.model_dir, saved.warm_start)
        result["mismatches"] = export_check.mismatches(candidate.saved_model, built, inputs)
        if values.served_dir:
            profile = values.served_profile and profiles.Profile.load(values.served_profile)
            seen = None
            groups = descriptions.groups(dataset, split, with_runs=False)  # Runs shift with every new file.
            path = storage.join(values.served_dir, exports.OUT_OF_FOLD)
            known = held_out.known(path, dataset, split, groups) if split != "train" else {}
            if profile:
                seen = np.setdiff1d(profiling.seen_rows(profile, dataset, split), np.array(list(known), int))
                if saved.warm_start and not dataset.is_cross_validated:  # The folds' heads start cold.
                    seen = np.union1d(seen, profiling.seen_rows(own_profile.result(), dataset, split))
            originals = np.load(values.served_inputs, mmap_mode="r") if values.served_inputs else None
            export = functools.cache(lambda: stack.enter_context(loaded(values.served_dir)))
            try:
                schema = exports.schema_and_config(values.served_dir)[0]

                def serve(inputs: np.ndarray) -> Any:
                    return export().serve(predictions.as_it_takes(inputs, schema))

                served = predictor(values.served_dir, schema, serve, originals=originals, out_of_fold=known)
                found = comparison.compare(host, dataset, split, served, own, seen)
                result["comparison"] = found | {"version": posixpath.basename(values.served_dir)}
            except (predictions.IncomparableError, InputError) as error:
                result["comparison"] = {"obstacle": str(error)}
        own_profile.result()
    Path(values.output).write_text(json.dumps(result))


def _kept_profile(
    model: Any, dataset: Dataset, features: Dataset | None, model_dir: str, warm_start: str | None
) -> profiles.Profile:
    digest = pretrained.digest_for(model.config, model_dir)
    if (kept := profiles.Profile.load(model_dir)) and kept.data_digest == dataset.content_digest:
        return kept
    space, schema = None, dataset.schema
    if features:
        maker = f"{model.settings.name} {digest} {schema.shapes[schema.input_field]} {schema.fit}"
        space = profiling.feature_space(maker, features, model.pooled)
    profile = profiling.measure(dataset, space)
    if earlier := warm_start and profiles.Profile.load(warm_start):  # It learned those too.
        for kind in profile.trained_on.keys() & earlier.trained_on.keys():
            hashes = [profiles.unpack(own.trained_on[kind]) for own in (profile, earlier)]
            profile.trained_on[kind] = profiles.pack(np.concatenate(hashes))
    profile.save(model_dir)
    return profile


if __name__ == "__main__":
    command.exit_at_once(main())
