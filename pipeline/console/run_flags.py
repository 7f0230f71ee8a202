"""The flags that `shardline run` and `shardline tune` share."""

from absl import flags

from pipeline.console import command
from pipeline.console.trainer_flags import define_trainer_flags


def define() -> flags.FlagValues:
    values = command.common_flags()
    command.define_source_flag(values)
    flags.DEFINE_string(
        "root", None, "Where everything goes. Default: runs/<config>, or with no --config, runs/<source>.", values
    )
    define_trainer_flags(values)
    flags.DEFINE_string("result_file", None, "Where to write the metrics and the folders, as JSON.", values)
    return values
