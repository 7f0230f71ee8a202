"""`shardline prepare` or `predict` on Dataflow. Beam submits the job itself, so this only chooses its flags."""

import shlex
import time

from absl import flags

from configs.errors import InputError
from deploy.launcher import supervision
from deploy.launcher.job import source_address
from deploy.launcher.target import Settings, labels
from pipeline import prepare
from pipeline.console import command
from pipeline.console.command import log
from pipeline.console.processes import run_module
from pipeline.files import storage
from pipeline.preparation import choosing


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("max_workers", 8, "The most machines at once.", 1, flag_values=values)


def launch(settings: Settings, own: flags.FlagValues, arguments: list[str]) -> None:
    if arguments[:1] == ["predict"]:
        _predict(settings, own, arguments[1:])
        return
    values = prepare.define_flags()
    command.parse_flags(values, arguments, keep_unknown=True)
    config = choosing.config_from(values)
    data_dir = values.data_dir or f"{settings.folder}/datasets/{config.name}"
    if not storage.is_remote(data_dir):
        raise InputError(f"Dataflow's workers cannot reach {data_dir}. Use --data_dir=gs://BUCKET/PATH, or omit it.")
    uploads: dict[str, str] = {}
    source = source_address(config, settings.folder, uploads, settings.dry_run)
    options = [
        *_beam_flags("prepare", settings, own),
        *arguments,
        *([f"--config={values.config}"] if values.config else []),
        f"--data_dir={data_dir}",
        *([f"--source={source}"] if uploads else []),
    ]
    if settings.dry_run:
        log.info("# A dry run: nothing is created.\n# Upload %d files of the source, then:", len(uploads))
        log.info("%s", shlex.join(["python", "-m", "pipeline.prepare", *options]))
        return
    storage.check_writable(data_dir)
    supervision.upload(uploads, f"{settings.folder}/sources")
    run_module("pipeline.prepare", options)


def _predict(settings: Settings, own: flags.FlagValues, arguments: list[str]) -> None:
    """The job itself uploads a model or inputs that lie on this machine."""
    options = [*_beam_flags("predict", settings, own), *arguments]
    if settings.dry_run:
        log.info("# A dry run: nothing is created.\n%s", shlex.join(["shardline", "predict", *options]))
    else:
        run_module("trainer.predict", options)


def _beam_flags(stage: str, settings: Settings, own: flags.FlagValues) -> list[str]:
    name = f"shardline-{stage}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    return [
        "--runner=DataflowRunner",
        f"--project={settings.project}",
        f"--region={settings.location}",
        f"--job_name={name}",
        f"--max_num_workers={own.max_workers}",
        f"--dataflow_service_options=max_workflow_runtime_walltime_seconds={settings.seconds}",
        *(f"--labels={key}={value}" for key, value in labels(name).items()),
        *([f"--service_account_email={settings.service_account}"] if settings.service_account else []),
    ]
