"""Compiles the real training step with Google's TPU compiler, on a machine with no TPU, and says if it fits.

python -m trainer.tpu_check --config=C --tpu_type=v5e-8 [--batch_size=N]
"""

import importlib.util
import sys
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from configs.loader import DEFAULT_PRESET, load_config
from configs.schema import check_divides
from pipeline.console import command
from trainer.tpu_compiling.hardware import TPU_TYPES


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.common_flags()
    flags.DEFINE_enum("tpu_type", "v5e-8", list(TPU_TYPES), "The TPU to compile for.", values)
    flags.DEFINE_integer("batch_size", None, "Examples a step, over all replicas.", 1, flag_values=values)
    return command.run_command(_check, values, arguments, usage=__doc__)


def _check(values: flags.FlagValues, _: list[str]) -> None:
    config = load_config(values.config or DEFAULT_PRESET, command.overrides_from(values))
    tpu = TPU_TYPES[values.tpu_type]
    batch_size = config.train.batch_size or config.train.batch_per_replica * tpu.replicas

    from trainer.kernels.runtime import load_tensorflow

    check_divides(batch_size, tpu.replicas)
    if not all(map(importlib.util.find_spec, ("jax", "libtpu"))):
        raise InputError(
            "tpu_check needs the tpu-check extra, on Linux with Python 3.12 or later. "
            "Run `pip install '.[tpu-check]'` in the checkout, with such a Python."
        )
    load_tensorflow()

    from trainer.tpu_compiling.verdict import check_fit

    check_fit(config, tpu, batch_size)


if __name__ == "__main__":
    sys.exit(main())
