"""One run on one engine: finds the state to start from, trains it, and evaluates and exports the result."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from configs.errors import DivergedError, InputError
from configs.schema import check_divides
from pipeline import tasks
from pipeline.artifacts import pretrained, run_files
from pipeline.artifacts.history import History
from pipeline.console import events
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.formats import charts
from pipeline.formats.tiling import Tiling
from pipeline.machines import cluster
from trainer.engines.base import Engine
from trainer.evaluating import calibration
from trainer.evaluating.evaluation import Evaluation, Evaluator
from trainer.exporting import export
from trainer.inputs import batches
from trainer.inputs.recipe import Recipe
from trainer.kernels import runtime
from trainer.learning.built_model import BuiltModel, State
from trainer.learning.checkpoints import STEP_KEY, Checkpoints, chosen_state
from trainer.model import FrozenFeatureModel
from trainer.reporting.summaries import Summaries
from trainer.running.frozen_features import open_features
from trainer.running.record import record_run
from trainer.running.request import Request
from trainer.running.step_memory import check_step_fits
from trainer.running.supervisor import Supervisor
from trainer.running.tile_dataset import open_tiles
from trainer.running.trial import Trial
from trainer.running.warm_start import warm_weights

SAMPLE_BYTES = 16 * 2**20


class Run:
    def __init__(self, request: Request, dataset: Dataset, split: str, engine: Engine, is_chief: bool) -> None:
        self.request, self.dataset, self.engine, self.is_chief = request, dataset, engine, is_chief
        config, saved = request.config, request.saved
        log.info("Engine: %s. Devices: %s.", engine.name, engine.devices)
        batch_size = config.train.batch_size or config.train.batch_per_replica * engine.replicas
        batch_size = saved.batch_size if saved else batch_size
        wants_xla = request.trains and not request.use_tpu and bool(config.runtime.xla or config.augment.rotate_degrees)
        recipe = Recipe(config, dataset.schema, batch_size, dataset.count("train"), wants_xla and runtime.has_xla())
        if request.trains:
            check_divides(batch_size, engine.replicas)
            _check_schedule(recipe)
        if wants_xla and config.runtime.xla is True and not runtime.has_xla():
            raise InputError("This TensorFlow has no XLA for this device. Add --use_tpu, or --set=runtime.xla=false.")
        keras.utils.set_random_seed(config.seed)
        backbone = pretrained.for_run(config, request.model_dir)
        # `whole` is what is exported, `host` what is evaluated, and `learner` what learns from `fed`.
        self.whole = self.host = BuiltModel(config, dataset.schema)
        self.fed = judged = dataset
        self._lists_suspects, is_own_data = False, saved is None or saved.data_digest == dataset.content_digest
        if dataset.manifest.get("cross_validated") and is_own_data and not dataset.is_cross_validated:
            log.warning("This dataset was prepared for cross-validation, and has no val. Prepare it with this config.")
        is_test_left = "test" in dataset.splits and split != "test"
        self._closes_with_test = config.evaluate.closing_test and request.mode == "all" and is_test_left
        devices: dict[str, Any] = {"strategy": engine.own_strategy, "task": cluster.task()}
        if tiling := Tiling.of(dataset.schema.frame, config.model.tile_side):
            self.fed = open_tiles(dataset, tiling, request.model_dir) if request.trains else dataset
            on_tiles = BuiltModel(config, self.fed.schema).model if request.trains else None
            if backbone and isinstance(on_tiles, FrozenFeatureModel):
                self.fed = open_features(on_tiles, self.fed, ["train"], backbone.digest, request.model_dir, **devices)
        elif backbone and isinstance(self.whole.model, FrozenFeatureModel):
            self._lists_suspects = tasks.find(dataset.schema).finds_suspects and is_own_data
            needs_train = request.trains or self._lists_suspects or (is_own_data and config.model.fold_count)
            wanted = {split, "val", "train" if needs_train else split, "test" if self._closes_with_test else split}
            splits = [name for name in dataset.splits if name in wanted]
            place = dataset, splits, backbone.digest, request.model_dir
            self.fed = judged = open_features(self.whole.model, *place, judged=wanted - {"train"}, **devices)
            is_plain = (config.evaluate.test_time_augmentation, config.runtime.precision) == ("none", "float32")
            if split == "train" and not is_plain:
                judged = open_features(self.whole.model, *place, judged=wanted, **devices)
            self.host = BuiltModel(config, self.fed.schema)
        self._lists_suspects |= tasks.find(dataset.schema).doubts_train and is_own_data
        self.learner = self.host if self.fed.schema is self.host.schema else BuiltModel(config, self.fed.schema)
        self.recipe = dataclasses.replace(recipe, schema=self.fed.schema)
        self.evaluator = Evaluator(
            self.host,
            engine,
            (judged, dataset),
            request.model_dir,
            split,
            request.evaluation_batch_size,
            is_own_data=is_own_data,
        )

    def train_as_trial(self, claim_model_dir: Callable[[], Callable[[], None]]) -> None:
        """However it ends, trial.json says so. It is not exported, and never sees the test split."""
        assert self.request.thresholds is not None
        trial = Trial(self.request.model_dir, self.request.thresholds, self.recipe.last_step, self.host)
        try:
            self.train(claim_model_dir, trial)
        except DivergedError as error:
            trial.diverge(error)
            return
        if not trial.is_pruned:
            trial.finish(self._conclude())

    def train(self, claim_model_dir: Callable[[], Callable[[], None]], trial: Trial | None = None) -> None:
        request, recipe, model_dir = self.request, self.recipe, self.request.model_dir
        self.learner.check_interface(recipe.batch_size // self.engine.replicas)
        on_cpu = not request.use_tpu and runtime.default_device_type() == "CPU"
        check_step_fits(self.learner, recipe, self.engine.replicas, on_cpu=on_cpu)
        first_state = None if request.saved else self._initial_state()
        check_owner = claim_model_dir() if self.is_chief else None
        checkpoints = Checkpoints(model_dir)
        if not request.saved and self.is_chief and checkpoints.steps():
            raise InputError(
                f"Another trainer began a run in {model_dir} just now. Run again, or choose another folder."
            )
        state = first_state or checkpoints.load_newest()
        self.host.load(state)
        step = int(state[STEP_KEY])
        parameters = sum(int(np.prod(variable.shape)) for variable in self.host.variables.values())
        log.info("Training %s: %s parameters, batch %d.", request.config.name, f"{parameters:,}", recipe.batch_size)
        if step:
            verb = "Resuming from" if step < recipe.last_step else "Training is already done, at"
            log.info("%s step %d in %s.", verb, step, model_dir)
        if self.is_chief:
            pretrained.keep(request.config, model_dir)
            record_run(request, self.dataset, recipe, step)
        history = History.until(model_dir, step)
        with Summaries(model_dir) as summaries:
            supervisor = Supervisor(recipe, step, checkpoints, history, summaries, self.evaluator, check_owner, trial)
            if request.profile and self.is_chief:
                supervisor.profile()
            supervisor.catch_up(state)
            handed = [state]  # So that its memory is freed once the engine has loaded it.
            del state, first_state
            if supervisor.needs_engine:
                with run_files.timed(model_dir, "train") if self.is_chief else contextlib.nullcontext():
                    self.engine.train(recipe, self.fed, handed.pop, supervisor)
        events.nearly_done()
        if self.is_chief:
            curves = charts.side_by_side("Losses, averaged between log lines", charts.of_losses(history.losses))
            run_files.write_picture(model_dir, "loss", curves)
        if request.mode == "train":
            log.info("Run: %s", model_dir)

    def evaluate(self, *, and_export: bool) -> None:
        """Of the checkpoint that export.checkpoint names, so that metrics.json describes the export."""
        model_dir = self.request.model_dir
        with run_files.timed(model_dir, "evaluate"):
            result = self._conclude()
            step = result.step
            for line in result.text:
                log.info("%s", line)
            if self._closes_with_test:
                self.evaluator.score_test(step)
            if self._lists_suspects:
                self.evaluator.list_suspects()
        log.info("Run: %s", model_dir)
        if and_export:
            with run_files.timed(model_dir, "export"):
                if self.whole is not self.host:
                    self.whole.load(self.host.values())
                log.info(
                    "Export: %s",
                    export.export_model(self.whole, step, model_dir, self.dataset, is_gated=self.request.is_gated),
                )
        if result.has_pictures:
            log.info("Pictures: %s/%s", model_dir, run_files.PICTURES)

    def _conclude(self) -> Evaluation:
        state = chosen_state(self.request.model_dir, self.request.config.export.checkpoint)
        self.host.load(state)
        step = int(state[STEP_KEY])
        state.clear()
        calibration.restore(self.host, self.request.model_dir, step)
        return self.evaluator.conclude(step)

    def _initial_state(self) -> State:
        """Weights only: an engine starts the optimizers' slots at zero."""
        learner = self.learner
        count = max(1, SAMPLE_BYTES // self.fed.schema.example_bytes, learner.model.sample_examples)
        sample = batches.to_floats(next(batches.in_batches(self.fed, "train", count)), self.fed.schema)
        learner.model.initialize({name: value.numpy() for name, value in sample.items()})
        if self.request.warm_start:
            fresh, cold = learner.values(), learner.by_key(learner.model.cold_weights()) | learner.calibrated
            warm = warm_weights({key: fresh[key] for key in fresh if key not in cold}, self.request.warm_start)
            learner.load(fresh | warm)
        counts, classes = self.dataset.manifest["statistics"]["class_counts"].get("train"), self.dataset.schema.classes
        if counts or self.dataset.schema.targets:
            learner.model.weigh_classes(np.array([counts[name] for name in classes]), self.dataset.count("train"))
        return {**learner.values(), STEP_KEY: np.zeros((), np.int64)}


def _check_schedule(recipe: Recipe) -> None:
    if recipe.last_step > recipe.total_steps:
        problem = f"Step {recipe.last_step} is past the schedule's end, {recipe.total_steps}"
        hint = f"Extend it with --set=schedule.total_steps={recipe.last_step}."
        if recipe.config.schedule.decay_share:
            raise InputError(f"{problem}, where the learning rate reaches zero. {hint}")
        log.info("%s; the learning rate stays constant. %s", problem, hint)
