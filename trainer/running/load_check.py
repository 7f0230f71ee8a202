"""Exits 0 if a SavedModel loads. TensorFlow then has checked its weights, for which a version may have no checksums.

python -m trainer.running.load_check --export_dir=DIR
"""

import tempfile
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from pipeline.artifacts import exports
from pipeline.console import command
from trainer.kernels.runtime import load_tensorflow


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("export_dir", None, "Required.", values, required=True)
    return command.run_command(_load, values, arguments, usage=__doc__)


def _load(values: flags.FlagValues, _: list[str]) -> None:
    tf = load_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        exports.mirror(values.export_dir, scratch)
        try:
            tf.saved_model.load(scratch)
        except (KeyError, OSError, ValueError, IndexError, tf.errors.OpError) as error:
            raise InputError(" ".join(str(error).split())[:200]) from None


if __name__ == "__main__":
    command.exit_at_once(main())
