"""Works out what a command asks for: flags win over what is saved, and that over the defaults."""

import dataclasses
from typing import Any

from absl import flags

from configs.errors import InputError, flag
from configs.identity import differences
from configs.loader import DEFAULT_PRESET, build_config, flatten, merge, parse_override, read_tree
from configs.schema import Config
from pipeline.artifacts import config_files, places, resolved_config, run_definition, trials, vertex
from pipeline.artifacts.saved_run import FILE_NAME, SavedRun, checkpoint_steps
from pipeline.console import command
from pipeline.files import storage


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    mode: str
    config: Config
    model_dir: str
    saved: SavedRun | None  # Only of a run that has a checkpoint, and so something to lose.
    data_dir: str | None  # None means: prepare the config's source.
    engine: str
    use_tpu: bool
    tpu: str | None
    split: str | None
    evaluation_batch_size: int | None
    warm_start: str | None
    input: str | None
    output_dir: str | None
    full_resolution: bool
    profile: bool
    features_only: bool
    is_gated: bool  # The gate will check the export against its checkpoint.
    thresholds: trials.Thresholds | None = None  # Only of a search's trial.

    @property
    def trains(self) -> bool:
        return self.mode in ("all", "train")

    @classmethod
    def from_flags(cls, values: flags.FlagValues) -> "Request":
        trains = values.mode in ("all", "train")
        # Outside training, --batch_size is the batch to evaluate or predict in.
        overrides = [o for o in command.overrides_from(values) if trains or not o.startswith("train.batch_size=")]
        resolved = resolved_config.read(values.resolved_config).config if values.resolved_config else None
        model_dir = values.model_dir or vertex.folder(vertex.CHECKPOINTS)
        is_given = resolved or (model_dir and not values.config)
        tree = None if is_given else read_tree(config_files.local_name(values.config))
        model_dir = model_dir or f"runs/models/{(resolved or build_config(tree or {}, overrides)).name}"
        if tree is not None:
            build_config(tree, overrides)  # A mistyped config is reported before any bucket is asked.
        model_dir = _find_run(model_dir)
        started = SavedRun.find(model_dir)
        config = resolved or _resolve_config(tree if values.config or not started else None, started, overrides)
        warm_start = values.warm_start and _find_run(values.warm_start)
        saved = _check_model_dir(model_dir, started, config, trains, warm_start if trains else None)
        if (values.mode == "predict") != bool(values.input) or bool(values.input) != bool(values.output_dir):
            raise InputError("--mode=predict, --input and --output_dir go together. Pass all three, or none.")
        if values.full_resolution and values.mode != "predict":
            raise InputError("--full_resolution does nothing without --mode=predict. Add that, or remove it.")
        has_new_source = config.data.source and (started is None or _asks_for_other_data(config, started, overrides))
        if values.data_dir and values.source:
            raise InputError("--data_dir names a prepared dataset, so --source would be ignored. Pass one of them.")
        paths = {
            "data_dir": values.data_dir or (started.data_dir if started and not has_new_source else None),
            "warm_start": warm_start or (started and started.warm_start),
            "input": values.input,
            "output_dir": values.output_dir,
        }
        given: dict[str, Any] = {
            name: values[name].value
            for name in (
                "mode",
                "engine",
                "use_tpu",
                "tpu",
                "split",
                "full_resolution",
                "profile",
                "features_only",
                "is_gated",
            )
        }
        given |= {name: storage.normalize(path) if path else None for name, path in paths.items()}
        given["thresholds"] = resolved and resolved_config.read(values.resolved_config).thresholds
        batch_size = None if trains else values.batch_size
        return cls(config=config, model_dir=model_dir, saved=saved, evaluation_batch_size=batch_size, **given)


def _asks_for_other_data(config: Config, started: SavedRun, overrides: list[str]) -> bool:
    """A default that has changed since is no such request: the run goes on with the dataset that it has."""
    keys = {"source", *(text.partition("=")[0].removeprefix("data.") for text in overrides if text.startswith("data."))}
    return any(getattr(config.data, key, None) != getattr(started.config.data, key, None) for key in keys)


def _find_run(path: str) -> str:
    folder = places.find_run(path)
    if folder != storage.normalize(path):
        command.log.info("The latest run in %s is %s.", path, folder)
    return folder


def _resolve_config(tree: dict[str, Any] | None, started: SavedRun | None, overrides: list[str]) -> Config:
    if started is None:
        return build_config(tree or read_tree(DEFAULT_PRESET), overrides)
    old = started.config
    if tree is not None:
        # --config replaces the saved config, but not what the run was given by flags of their own.
        kept = {"seed": old.seed, "train": {"batch_size": old.train.batch_size}}
        if str(tree.get("data", {}).get("source") or "builtin:").startswith("builtin:"):
            tree = merge(tree, {"data": {"source": old.data.source}})
        return build_config(merge(kept, tree), overrides)
    tree = old.model_dump(mode="json")
    del tree["runtime"]["cpu_replicas"]  # Devices are never carried over.
    if any(key.startswith("schedule.") for override in overrides for key in flatten(parse_override(override))):
        tree["train"]["steps"] = None  # Whoever extends the schedule means to go on to its end.
    return build_config(tree, overrides)


def _check_model_dir(
    model_dir: str, started: SavedRun | None, config: Config, trains: bool, warm_start: str | None
) -> SavedRun | None:
    has_checkpoint = bool(checkpoint_steps(model_dir))
    if started is None and (has_checkpoint or storage.is_file(storage.join(model_dir, "checkpoint"))):
        raise InputError(
            f"{model_dir} holds a different model: it has no {FILE_NAME}. Choose another {flag('model_dir')}."
        )
    if started is None or not has_checkpoint:
        if not trains:
            raise InputError(f"{model_dir} holds no checkpoint. Train first, or check --model_dir.")
        return None
    # The same global batch may be spelled another way, so that is what is compared.
    batch = {"batch_size": config.train.batch_size and started.batch_size}
    changes = differences(
        started.config.model_copy(update={"train": started.config.train.model_copy(update=batch)}), config
    )
    changes = changes or run_definition.other_origins(started, model_dir, config, warm_start, trains=trains)
    if changes:
        raise InputError(
            f"{model_dir} holds a different run: {'; '.join(changes[:3])}. Pass only --model_dir to resume it, "
            f"or choose another {flag('model_dir')} (--warm_start carries weights over)."
        )
    return started
