"""Takes a source to a served model. Run it again to resume after any interruption.

shardline run [--config=C] [--source=S] [--root=DIR] [the trainer's flags]
"""

import shlex
import sys
from collections.abc import Sequence

from absl import flags

from configs.addresses import without_secrets
from pipeline.console import command, run_flags
from pipeline.release import run_request


def define_flags() -> flags.FlagValues:
    return run_flags.define()


def main(arguments: Sequence[str] | None = None, *, program: str = "python -m pipeline.run") -> int:
    words = sys.argv[1:] if arguments is None else arguments
    kept = (word for word in words if not word.startswith("--result_file="))
    typed = shlex.join([*program.split(), *map(without_secrets, kept)])
    return command.run_command(lambda values, _: _run(values, typed), define_flags(), arguments, usage=__doc__)


def _run(values: flags.FlagValues, typed: str) -> None:
    request = run_request.from_flags(values, run_request.config_from(values), typed)

    from pipeline.release.runner import run_pipeline

    run_pipeline(request)


if __name__ == "__main__":
    sys.exit(main())
