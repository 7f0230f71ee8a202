"""Takes a source to a served model. Run it again to go on after any interruption.

shardline run --config=C [--source=S] [--root=DIR] [the trainer's flags]
"""

import shlex
import sys
from collections.abc import Sequence

from absl import flags

from configs.addresses import without_secrets
from pipeline.console import command, run_flags
from pipeline.release import orders


def define_flags() -> flags.FlagValues:
    return run_flags.define()


def main(arguments: Sequence[str] | None = None, *, program: str = "python -m pipeline.run") -> int:
    words = sys.argv[1:] if arguments is None else arguments
    kept = (word for word in words if not word.startswith("--result_file="))
    typed = shlex.join([*program.split(), *map(without_secrets, kept)])
    return command.run_command(lambda values, _: _run(values, typed), define_flags(), arguments, usage=__doc__)


def _run(values: flags.FlagValues, typed: str) -> None:
    order = orders.release_from(values, orders.config_from(values), typed)

    from pipeline.release.chain import run_chain

    run_chain(order)


if __name__ == "__main__":
    sys.exit(main())
