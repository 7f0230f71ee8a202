"""Prints what this machine offers a run, with a hint beside each problem. Exits 2 if there is any.

shardline doctor [--config=FILE] [--data_dir=DIR] [--model_dir=DIR] [--use_gpu] [--use_tpu] [--tpu=NAME]
"""

import sys
from collections.abc import Sequence

from absl import flags

from configs.loader import DEFAULT_PRESET, load_config
from pipeline.console import command
from trainer.running.examination import examine


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("config", None, "A YAML file or a preset, to check how its step would fare on a GPU.", values)
    flags.DEFINE_multi_string("set", [], "Overrides a config key, as dotted.key=value", values)
    flags.DEFINE_string("data_dir", None, "A dataset, or a place for one, to check.", values)
    flags.DEFINE_string("model_dir", None, "A run, a root, or a place for one, to check.", values)
    flags.DEFINE_bool("use_tpu", False, "Count a missing TPU as a problem.", values)
    flags.DEFINE_bool("use_gpu", False, "Count a missing GPU as a problem.", values)
    flags.DEFINE_string("tpu", None, "A name, grpc://HOST:PORT or local.", values)
    return command.run_command(_examine, values, arguments, usage=__doc__)


def _examine(values: flags.FlagValues, _: list[str]) -> None:
    config = load_config(values.config or DEFAULT_PRESET, values.set) if values.config or values.set else None
    examine(
        config, values.data_dir, values.model_dir, use_gpu=values.use_gpu, use_tpu=values.use_tpu, tpu_name=values.tpu
    )


if __name__ == "__main__":
    sys.exit(main())
