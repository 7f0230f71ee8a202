"""Writes down what a run is, each time that it starts or goes on."""

import dataclasses
import datetime

from configs.errors import flag
from configs.user_code import model_file_digest
from pipeline.artifacts import pretrained, run_definition
from pipeline.artifacts.saved_run import Origins, SavedRun
from pipeline.artifacts.stage_versions import STAGE_VERSIONS
from pipeline.console.command import log
from pipeline.dataset import Dataset
from trainer.inputs.recipe import Recipe
from trainer.running.request import Request


def record_run(request: Request, dataset: Dataset, recipe: Recipe, step: int) -> None:
    """`step` is the one that training goes on from."""
    config, saved, model_dir = request.config, request.saved, request.model_dir
    now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")
    if saved is None:
        weights = request.warm_start and run_definition.weights_digest(request.warm_start)
        backbone = pretrained.digest_for(config, model_dir)
        origins = Origins(model_file_digest(config), weights, backbone, STAGE_VERSIONS["train"])
        data = dataset.schema, dataset.folder, dataset.content_digest
        SavedRun(config, *data, recipe.batch_size, request.warm_start, origins, trained_at=now).save(model_dir)
        return
    changes = run_definition.changes_for(saved, config, dataset)
    if step < run_definition.last_step(model_dir, saved, config, dataset):
        if changes:
            log.warning("The run resumes from step %d, but %s.", step, run_definition.describe(changes))
        saved = run_definition.with_changes(saved, changes, step)
        origins = dataclasses.replace(saved.origins, model_file=model_file_digest(config))
        saved = dataclasses.replace(saved, origins=origins, trained_at=now)
    elif changes:  # The record goes on saying how the weights were trained.
        log.warning(
            "No steps remain, so the weights stay as they were trained, though %s. "
            f"To train with that, choose another {flag('model_dir')}.",
            run_definition.describe(changes),
        )
        return
    dataclasses.replace(saved, config=config, data_dir=dataset.folder).save(model_dir)
