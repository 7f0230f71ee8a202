"""Runs a command on Google Cloud. Run it again to reattach or to go on.

deploy/{target}.sh --project=P --{place}=L --bucket=B [--dry_run] -- [the command's flags]

The command is `run`, or `tune` if that word comes first. With dataflow.sh it is `prepare`, or likewise `predict`.
"""

import sys
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from deploy.launcher import dataflow, supervision
from deploy.launcher.job import plan_job
from deploy.launcher.managed_jobs import Batch, Vertex
from deploy.launcher.target import Settings, Target, define_flags
from deploy.launcher.virtual_machines import GpuVm, TpuVm
from pipeline.console import command

TARGETS: dict[str, type[Target]] = {"tpu_vm": TpuVm, "gpu_vm": GpuVm, "batch": Batch, "vertex": Vertex}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *own = sys.argv[1:] if arguments is None else arguments
    passed_on: list[str] = []
    if "--" in own:
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    place = "zone" if name.endswith("_vm") else "region"
    values = command.base_flags()
    define_flags(values)
    (dataflow.define_flags if name == "dataflow" else TARGETS[name].define_flags)(values)

    def launch(values: flags.FlagValues, unknown: list[str]) -> None:
        if unknown:
            raise InputError(f"This script does not take {unknown[0]}. Put the pipeline's flags after --; see --help.")
        settings = Settings.from_flags(values, place)
        if name == "dataflow":
            dataflow.launch(settings, values, passed_on)
            return
        target = TARGETS[name](settings, values)
        job = plan_job(target, passed_on)
        (supervision.rehearse if settings.dry_run else supervision.supervise)(target, job)

    return command.run_command(launch, values, own, usage=__doc__.format(target=name, place=place), keep_unknown=True)


if __name__ == "__main__":
    sys.exit(main())
