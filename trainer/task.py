"""Trains, evaluates and exports a model, or predicts with it. Run the same command again to resume.

shardline train --config=C [--data_dir=DIR] [--model_dir=DIR] [--mode=M]
"""

import sys
from collections.abc import Sequence

from absl import flags

from pipeline.console import command
from pipeline.console.trainer_flags import define_trainer_flags

MODES = ["all", "train", "eval", "export", "predict"]


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.common_flags()
    flags.DEFINE_enum("mode", "all", MODES, "`all` trains, evaluates and exports.", values)
    flags.DEFINE_string("data_dir", None, "A prepared dataset. Default: prepare the config's source.", values)
    flags.DEFINE_string("model_dir", None, "The run's folder, or a root. Default: runs/models/<config>.", values)
    command.define_source_flag(values)
    define_trainer_flags(values)
    flags.DEFINE_string("input", None, "With --mode=predict: an image file, or a folder of them.", values)
    flags.DEFINE_string("output_dir", None, "With --mode=predict: where the results go.", values)
    flags.DEFINE_bool("full_resolution", False, "With --mode=predict: run each image at its own size.", values)
    flags.DEFINE_bool("features_only", False, "Compute the model's frozen features, and stop.", values)
    flags.DEFINE_bool("is_gated", False, "Set by `shardline run`, whose gate checks the export.", values)
    flags.DEFINE_string("resolved_config", None, "Set by `shardline run`, in place of --config and --set.", values)
    return command.run_command(_run, values, arguments, usage=__doc__)


def _run(values: flags.FlagValues, _: list[str]) -> None:
    from trainer.running.request import Request
    from trainer.running.workflow import carry_out

    carry_out(Request.from_flags(values))


if __name__ == "__main__":
    sys.exit(main())
