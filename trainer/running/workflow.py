"""Carries out a request. Every check that needs no TensorFlow comes before it loads."""

import contextlib
import gc
from collections.abc import Callable

from configs.errors import InputError, flag
from configs.schema import Export, check_divides, check_has_model
from pipeline.artifacts import exports, leases, places, resolved_config, run_definition, run_files
from pipeline.artifacts.saved_run import SavedRun, checkpoint_steps, chosen_step
from pipeline.console import processes
from pipeline.console.command import is_verbose, log
from pipeline.dataset import Dataset
from pipeline.files import locks, storage
from pipeline.machines import cluster
from pipeline.machines.tpus import Tpu, find_tpu
from trainer.kernels import runtime
from trainer.running import training_data
from trainer.running.request import Request


def carry_out(request: Request) -> None:
    check_has_model(request.config)
    if request.mode in ("all", "export"):
        exports.check_formats(request.config.export.formats)
    if request.saved and not request.trains and run_definition.file_edit(request.saved, request.config):
        log.warning("The model's file was edited after these weights were trained.")
    with leases.held_where_in_a_root(
        request.model_dir, request.data_dir, None if request.saved else request.warm_start
    ):
        (_use_finished_run if request.mode in ("export", "predict") else _train_or_evaluate)(request)


def _train_or_evaluate(request: Request) -> None:
    config = request.config
    data_dir = request.data_dir or storage.normalize(places.default_data_dir(config.name))
    tpu = find_tpu(request.use_tpu, request.tpu, [data_dir, request.model_dir])
    obstacle = runtime.estimator_obstacle(tpu, config.runtime.cpu_replicas)
    if request.engine == "estimator" and obstacle:
        raise InputError(f"The estimator engine cannot run here: {obstacle}. Use --engine=strategy.")
    if request.trains and config.train.batch_size:
        check_divides(config.train.batch_size, config.runtime.cpu_replicas)
    if request.trains and request.warm_start and not request.saved:
        _check_warm_start(request.warm_start)
    is_chief = cluster.task()[0] == 0
    if is_chief:
        storage.check_writable(request.model_dir)
        places.check_may_hold_a_run(request.model_dir)
    dataset = _open_dataset(request, tpu)
    split = request.split or dataset.evaluation_split
    dataset.shards(split)
    if tpu and not obstacle and request.engine != "strategy" and config.model.has_frozen_features:
        _compute_features_apart(request, dataset, split)

    with contextlib.ExitStack() as stack:

        def claim_model_dir() -> Callable[[], None]:
            return stack.enter_context(locks.own_folder(request.model_dir))

        # On a disk, a second trainer is refused at once. In a bucket, claiming stops the older
        # trainer, so it waits until this one has passed every check.
        is_busy_possible = is_chief and request.trains and not storage.is_remote(request.model_dir) and request.saved
        early_check = claim_model_dir() if is_busy_possible else None
        runtime.load_tensorflow(tpu)
        # Frees the input pipelines now. Left to the interpreter's exit, one can wait for ever on its own threads.
        stack.callback(gc.collect)

        from trainer.engines import create_engine
        from trainer.running.training import Run

        engine = create_engine("strategy" if obstacle else request.engine, tpu, config, request.model_dir)
        run = Run(request, dataset, split, engine, is_chief)
        if request.features_only:
            return
        if request.trains:
            train = run.train if request.thresholds is None else run.train_as_trial
            train(lambda: early_check or claim_model_dir())
        if is_chief and request.mode != "train":
            if request.mode == "all":
                exports.discard_corrupt(storage.join(request.model_dir, "export"))
            run.evaluate(and_export=request.mode == "all")


def _compute_features_apart(request: Request, dataset: Dataset, split: str) -> None:
    """TPUEstimator cannot share a process with the TPUStrategy that computes them."""
    given = {"mode": request.mode, "data_dir": dataset.folder, "model_dir": request.model_dir, "tpu": request.tpu}
    given |= {"split": split, "warm_start": request.warm_start, "verbose": str(is_verbose())}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    with resolved_config.written(request.config) as config_flag:
        processes.run_module("trainer.task", [*flags, config_flag, "--use_tpu", "--engine=strategy", "--features_only"])


def _open_dataset(request: Request, tpu: Tpu | None = None) -> Dataset:
    saved = request.saved
    dataset = training_data.open_dataset(request.config, request.data_dir, saved.schema if saved else None, tpu)
    if saved and request.trains and dataset.content_digest != saved.data_digest:
        raise InputError(
            f"{request.model_dir} was trained on other data: data_dir was {saved.data_dir}, and {dataset.folder} "
            f"now holds different examples. Use the original data, or another {flag('model_dir')} with --warm_start."
        )
    is_own_data = saved is None or dataset.content_digest == saved.data_digest
    return dataset.seen_by(request.config.model) if is_own_data else dataset


def _check_warm_start(folder: str) -> None:
    if SavedRun.find(folder) is None or not checkpoint_steps(folder):
        raise run_definition.no_warm_start(folder)


def _use_finished_run(request: Request) -> None:
    assert request.saved is not None
    if request.use_tpu:
        log.info("--mode=%s does not use the TPU.", request.mode)
    exports.discard_corrupt(storage.join(request.model_dir, "export"))
    (_predict if request.mode == "predict" else _export)(request, request.saved)


def _export(request: Request, saved: SavedRun) -> None:
    dataset = _open_dataset(request) if request.config.export.has_edge_formats else None
    runtime.load_tensorflow()

    from trainer.exporting import export

    with run_files.timed(request.model_dir, "export"):
        log.info("Export: %s", export.export_run(request.model_dir, request.config, saved.schema, dataset))


def _predict(request: Request, saved: SavedRun) -> None:
    from trainer.serving import bulk
    from trainer.serving.prediction import Options

    config, folder = request.config, _export_to_predict_with(request)
    assert request.input and request.output_dir
    if folder is None:
        runtime.load_tensorflow()
        from trainer.exporting import export

        plain = config.model_copy(update={"export": Export(checkpoint=config.export.checkpoint)})
        folder = export.export_run(request.model_dir, plain, saved.schema)
    if chosen_step(request.model_dir, config.export.checkpoint) != exports.describe(folder)["step"]:
        log.warning("The run has a later checkpoint than this export. --mode=export would export it.")
    size = request.evaluation_batch_size or config.evaluate.batch_per_replica
    options = Options(request.output_dir, request.full_resolution, size, config.limits.max_megapixels)
    bulk.predict(folder, config, request.input, options)


def _export_to_predict_with(request: Request) -> str | None:
    choice = request.config.export.checkpoint
    if folder := places.run_export(request.model_dir, choice):
        return folder
    # While a run trains on, its last export still serves, with a warning.
    folder = exports.latest(storage.join(request.model_dir, "export"))
    is_alike = folder and choice == exports.describe(folder)["config"]["export"]["checkpoint"] != "best"
    return folder if is_alike else None
