"""Searches for the settings that score best on val. Run it again to resume, or on several machines to share the work.

shardline tune --config=C [--source=S] [--root=DIR] [--trials=N] [--search=KEY=log:LO:HI ...] [run's other flags]
"""

import sys
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from configs.schema import Config
from pipeline.console import command, run_flags
from pipeline.machines import cluster
from pipeline.release import run_request
from pipeline.release.tuning import space

MOST_TRIALS = 10_000


def define_flags() -> flags.FlagValues:
    values = run_flags.define()
    flags.DEFINE_integer("trials", 12, "The total to reach, with the defaults as the first.", 1, MOST_TRIALS, values)
    flags.DEFINE_multi_string("search", [], f"{space.FORMS}. Default: the model's own space.", values)
    return values


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run_command(_tune, define_flags(), arguments, usage=__doc__)


def checked_space(values: flags.FlagValues, config: Config) -> space.Space:
    if values.split not in (None, "val"):
        raise InputError(f"Only val may choose settings. Remove --split={values.split}.")
    return space.for_config(config, values.search)


def _tune(values: flags.FlagValues, _: list[str]) -> None:
    config = run_request.config_from(values)
    ranges = checked_space(values, config)
    if cluster.task()[1] > 1:
        raise InputError("A trial trains on one machine. Unset TF_CONFIG: machines with one --root share the trials.")
    request = run_request.from_flags(values, config, "shardline tune")

    from pipeline.release.tuning import conclusion, worker

    conclusion.conclude(request, worker.search(request, ranges, values.trials))


if __name__ == "__main__":
    sys.exit(main())
