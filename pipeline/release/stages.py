"""The pipeline's stages that need TensorFlow. Each runs in a child process, unless the stage cache has its result."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

from configs.identity import settings
from configs.schema import Config
from configs.sections.base import Effect
from pipeline.artifacts import exports, profiles, resolved_config, run_definition, run_files
from pipeline.artifacts.evaluations import OUT_OF_FOLD, Evaluation
from pipeline.artifacts.outcomes import Stage
from pipeline.artifacts.saved_run import SavedRun, checkpoint_steps
from pipeline.console import processes
from pipeline.console.command import is_verbose, log
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.preparation import originals
from pipeline.release.served_model import ServedModel
from pipeline.release.stage_cache import StageCache, stage_key

TRAINER_STAGES = ("train", "evaluate", "export")


class Stages:
    def __init__(
        self, config: Config, dataset: Dataset, model_dir: str, split: str | None, trainer_flags: Sequence[str]
    ) -> None:
        self.config, self.dataset, self.model_dir, self.split = config, dataset, model_dir, split
        self.timings: dict[str, Stage] = {}
        self._trainer_flags = trainer_flags
        self._exports = storage.join(model_dir, "export")
        self._stage_cache = StageCache(model_dir)

    def run_trainer(self, mode: str) -> None:
        self._run("trainer.task", [*self._trainer_flags, f"--mode={mode}", "--is_gated"])

    def make_export(self, before_work: Callable[[], object]) -> str:
        """One process runs whichever of train, evaluate and export are due, since each start costs seconds."""
        if not self._is_latest_export_gated():
            exports.discard_corrupt(self._exports)
        stage_cache = self._stage_cache
        due = [
            name
            for name, (key, found) in self._outcomes().items()
            if not found or stage_cache.result(name, key) != found
        ]
        if due:
            before_work()
            self.run_trainer("export" if due == ["export"] else "all")
            seconds = run_files.read_timings(self.model_dir)
            for name, (key, found) in self._outcomes().items():
                stage_cache.record(name, key, found, seconds.get(name))
        else:
            log.info("Training, evaluation and export in %s are up to date.", self.model_dir)
        for name in TRAINER_STAGES:
            self.timings[name] = Stage(name, stage_cache.seconds(name), name not in due)
        export_folder = exports.latest(self._exports)
        assert export_folder is not None
        return export_folder

    def inspect(self, export_folder: str, served_model: ServedModel | None) -> dict[str, Any]:
        """What trainer.running.inspection finds, and under "content" the digest of the files that it read."""
        split, content = self.split or self._scored_dataset.evaluation_split, exports.content_digest(export_folder)
        served_model = served_model if self.config.gate.compare else None
        served_content = served_model and exports.content_digest(served_model.version.folder)
        key = stage_key("gate", content, split, served_content, self._selection("evaluate."))
        inspection = self._stage_cache.result("gate", key)
        is_reused = inspection is not None and storage.is_file(storage.join(self.model_dir, profiles.Profile.FILE))
        if not is_reused:
            log.info(
                "Checking the export in a fresh process%s.",
                f", beside {served_model.version.folder}" if served_model else "",
            )
            began = time.monotonic()
            inspection = self._inspect_afresh(export_folder, split, served_model) | {"content": content}
            if "corruption" not in inspection:
                self._stage_cache.record("gate", key, inspection, time.monotonic() - began)
        self.timings["gate"] = Stage("gate", self._stage_cache.seconds("gate"), is_reused)
        return {**inspection, "comparison": None} if served_model and served_model.is_overruled else dict(inspection)

    @property
    def _scored_dataset(self) -> Dataset:
        return self.dataset.seen_by(self.config.model)

    def _inspect_afresh(self, export_folder: str, split: str, served_model: ServedModel | None) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
            output = os.path.join(scratch, "result.json")
            flags = {"export_dir": export_folder, "split": split, "output": output, "verbose": is_verbose()}
            flags |= {"served_dir": served_model.version.folder} if served_model else {}
            if served_model and (served := served_model.schema_and_config):
                inputs = originals.write(self._scored_dataset, split, self.config, served, served_model.root, scratch)
                flags |= {"served_inputs": inputs} if inputs else {}
            if served_model and served_model.profile:
                served_model.profile.save(scratch)
                flags["served_profile"] = scratch
            self._run("trainer.running.inspection", [f"--{name}={value}" for name, value in flags.items()])
            return dict(json.loads(storage.read_bytes(output)))

    def _run(self, module: str, flags: list[str]) -> None:
        with resolved_config.written(self.config) as config_flag:
            places = [f"--data_dir={self.dataset.folder}", f"--model_dir={self.model_dir}"]
            processes.run_module(module, [*flags, config_flag, *places])

    def _is_latest_export_gated(self) -> bool:
        """A bucket's listing answers this, where checking the export against its checksums would download it."""
        latest, gated = exports.latest(self._exports), self._stage_cache.last_result("gate") or {}
        return latest is not None and "content" in gated and gated["content"] == exports.content_digest(latest)

    def _outcomes(self) -> dict[str, tuple[str, Any]]:
        """Each stage's key, and what its files hold now."""
        config, saved = self.config, SavedRun.find(self.model_dir)
        wanted = saved and run_definition.last_step(self.model_dir, saved, config, self.dataset)
        export, edge = exports.latest(self._exports), ["gate.tolerance"] * config.export.has_edge_formats
        return {
            "train": (stage_key("train", wanted), max(checkpoint_steps(self.model_dir), default=0)),
            "evaluate": (
                stage_key(
                    "evaluate",
                    wanted,
                    self.split,
                    self._selection("evaluate.", "operating_point.", "export.checkpoint"),
                ),
                self._evaluation(),
            ),
            "export": (
                stage_key(
                    "export", wanted, self._selection("evaluate.", "operating_point.", "export.", "data.", *edge)
                ),
                export and os.path.basename(export),
            ),
        }

    def _evaluation(self) -> dict[str, Any] | None:
        found = storage.read_json(storage.join(self.model_dir, Evaluation.FILE), newest_version=1, hint=Evaluation.HINT)
        is_lost = found and found.get("folds") and not storage.is_file(storage.join(self.model_dir, OUT_OF_FOLD))
        return None if is_lost else found

    def _selection(self, *prefixes: str) -> dict[str, Any]:
        values = settings(self.config, Effect.SELECTING)
        return {key: value for key, value in values.items() if key.startswith(prefixes)}
