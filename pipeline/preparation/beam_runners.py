"""What every Beam job of ours shares: its flags, its runner, and what its failure says."""

import contextlib
import copy
import importlib.util
import io
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from configs.errors import InputError, StoppedError, suggest
from pipeline.console import processes
from pipeline.console.command import check_not_stopped, is_verbose
from pipeline.files import storage
from pipeline.preparation import worker_package

LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"
# DirectRunner would download Prism first; FnApiRunner is the same model of execution with no download.
RUNNER_ALIASES = {"": LOCAL_RUNNER, "direct": LOCAL_RUNNER, "fnapi": LOCAL_RUNNER, "dask": DASK_RUNNER}
WORKER_LOG = "workers.log"


def parse_options(flags: Sequence[str], own_flags: Sequence[str] = ()) -> PipelineOptions:
    """Beam only warns of a flag it doesn't know, which would let a mistyped --data_dir pass."""
    runner = runner_name(_parse(flags))
    if runner == "dask":
        if importlib.util.find_spec("distributed") is None:
            raise InputError("The Dask runner needs the dask extra. Run `pip install '.[dask]'` in the checkout.")
        importlib.import_module(DASK_RUNNER.rpartition(".")[0])  # Defines the --dask_* flags.
        if not any(re.match("--dask_(npartitions|partition_size)", flag) for flag in flags):
            flags = [*flags, "--dask_partition_size=1"]  # Or one worker would get 128 calls, and the others none.
    options = _parse([*flags, f"--runner={RUNNER_ALIASES[runner]}"] if runner in RUNNER_ALIASES else flags)
    parser = pipeline_options._BeamArgumentParser(allow_abbrev=False, conflict_handler="resolve")
    for group in PipelineOptions.__subclasses__():
        if "_add_argparse_args" in vars(group):
            group._add_argparse_args(parser)
    if unknown := parser.parse_known_args(flags)[1]:
        name = unknown[0].partition("=")[0]
        raise InputError(f"There is no flag {name}. {suggest(name, [*own_flags, '--runner'])}")
    return options


def runs_locally(options: PipelineOptions) -> bool:
    return runner_name(options) == "fnapi"


def check_reachable(options: PipelineOptions, folder: str, flag: str) -> None:
    if runner_name(options) == "dataflow" and not storage.is_remote(folder):
        raise InputError(f"Dataflow's workers cannot reach {folder}. Pass {flag}=gs://BUCKET/PATH.")


def with_workers(options: PipelineOptions | None, count: int, wants_processes: bool) -> PipelineOptions:
    """A copy, with this many local workers unless a flag says otherwise."""
    options = copy.deepcopy(options) if options else parse_options([])
    direct, stated = options.view_as(pipeline_options.DirectOptions), {f.partition("=")[0] for f in options._flags}
    if runs_locally(options) and "--direct_num_workers" not in stated:
        direct.direct_num_workers = count
    if runs_locally(options) and "--direct_running_mode" not in stated and direct.direct_num_workers != 1:
        direct.direct_running_mode = "multi_processing" if wants_processes else "multi_threading"
    return options


def new_pipeline(
    options: PipelineOptions, work_folder: str, scratch: str, *, needs_tensorflow: bool = False
) -> beam.Pipeline:
    """Completes the options. Remote workers get our code as a wheel, with what it requires."""
    given = options.get_all_options(drop_default=True)
    setup = options.view_as(pipeline_options.SetupOptions)
    if "save_main_session" not in given:
        setup.save_main_session = False  # absl's flags don't survive it, and the stages don't need it.
    if runner_name(options) not in ("fnapi", "dask"):
        if not (setup.setup_file or setup.extra_packages or given.get("sdk_container_image")):
            setup.extra_packages = [worker_package.build_wheel(scratch, needs_tensorflow=needs_tensorflow)]
        cloud = options.view_as(pipeline_options.GoogleCloudOptions)
        if not cloud.temp_location and storage.is_remote(work_folder):
            cloud.temp_location = storage.join(work_folder, "beam")
    try:
        return beam.Pipeline(_process_runner(options, scratch), options=options)
    except (ValueError, ImportError) as error:
        raise InputError(
            f"Beam refused its flags: {error} Dataflow needs the dataflow extra, on Python 3.12 or later."
        ) from None


def carry_out(
    pipeline: beam.Pipeline, options: PipelineOptions, function: Any, names: Sequence[str], failure_path: str
) -> None:
    """Calls `function` on each name. A worker that fails leaves its message at `failure_path`."""
    is_alone = runs_locally(options) and options.view_as(pipeline_options.DirectOptions).direct_num_workers == 1
    needs_shuffle = not is_alone and runner_name(options) != "dask"  # Dask deals out its partitions as they are.
    pipeline | "Calls" >> beam.Create(names, reshuffle=needs_shuffle) | "Perform" >> beam.Map(function)
    storage.remove(failure_path)
    check_not_stopped()
    result = None
    try:
        result = pipeline.run()
        result.wait_until_finish()
    except BaseException as error:
        if result is not None and not runs_locally(options):
            with contextlib.suppress(Exception):  # A job that nobody waits for would still be billed.
                result.cancel()
        if isinstance(error, StoppedError) or not isinstance(error, Exception):
            raise
        with contextlib.suppress(FileNotFoundError):
            raise InputError(storage.read_bytes(failure_path).decode()) from None
        cause = (str(error).strip() or repr(error)).splitlines()[-1]
        raise InputError(f"The Beam job failed: {cause}. Run again with --verbose for its log.") from None


def _process_runner(options: PipelineOptions, scratch: str) -> Any:
    """Beam's own worker processes log to the terminal, and would import a pipeline.py in the current folder as ours."""
    direct = options.view_as(pipeline_options.DirectOptions)
    if not runs_locally(options) or direct.direct_running_mode != "multi_processing":
        return None
    direct.direct_running_mode = None  # Or the runner would put its own command back.
    command = shlex.join(processes.module_command("apache_beam.runners.worker.sdk_worker_main"))
    if not is_verbose():
        command += f" >>{shlex.quote(os.path.join(scratch, WORKER_LOG))} 2>&1"
    return FnApiRunner(default_environment=SubprocessSDKEnvironment.from_command_string(command))


def _parse(flags: Sequence[str]) -> PipelineOptions:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            options = PipelineOptions(list(flags))
            options.get_all_options()
    except SystemExit:
        raise InputError(f"Beam refused its flags: {complaint.getvalue().rpartition('error: ')[2].strip()}.") from None
    return options


def runner_name(options: PipelineOptions) -> str:
    runner = options.view_as(pipeline_options.StandardOptions).runner or ""
    return str(runner).rpartition(".")[2].lower().removesuffix("runner")
