"""Turns a source into a dataset of TFRecords.

python -m pipeline.prepare --config=C [--source=S] [--data_dir=DIR] [Beam's own flags]
"""

import sys
from collections.abc import Sequence

from absl import flags

from pipeline.artifacts.places import default_data_dir
from pipeline.console import command
from pipeline.machines.allocator import keep_freed_memory
from pipeline.preparation import choosing, workers


def define_flags() -> flags.FlagValues:
    values = command.common_flags()
    command.define_source_flag(values)
    flags.DEFINE_string("data_dir", None, "Where the dataset goes. Default: runs/datasets/<config>.", values)
    return values


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run_command(_prepare, define_flags(), arguments, usage=__doc__, keep_unknown=True)


def _prepare(values: flags.FlagValues, beam_flags: list[str]) -> None:
    config = choosing.config_from(values)
    options = workers.options_from(beam_flags, values)

    from pipeline.preparation.build import prepare

    keep_freed_memory()
    prepare(config, values.data_dir or default_data_dir(config.name), beam_options=options)


if __name__ == "__main__":
    sys.exit(main())
