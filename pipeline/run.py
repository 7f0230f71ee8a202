"""Takes a source to a served model. Run it again to resume after any interruption.

shardline run [--config=C] [--source=S] [--root=DIR] [the trainer's flags] [Beam's own flags]
"""

import contextlib
import functools
import shlex
import sys
from collections.abc import Sequence

from absl import flags

from configs.addresses import without_secrets
from pipeline.console import command, processes, run_flags
from pipeline.machines import tpus
from pipeline.preparation import workers
from pipeline.release import run_request


def define_flags() -> flags.FlagValues:
    return run_flags.define()


def main(arguments: Sequence[str] | None = None, *, program: str = "python -m pipeline.run") -> int:
    words = sys.argv[1:] if arguments is None else arguments
    kept = (word for word in words if not word.startswith("--result_file="))
    typed = shlex.join([*program.split(), *map(without_secrets, kept)])
    action = functools.partial(_run, typed)
    return command.run_command(action, define_flags(), arguments, usage=__doc__, keep_unknown=True)


def _run(typed: str, values: flags.FlagValues, beam_flags: list[str]) -> None:
    beam_options = workers.options_from(beam_flags, values)
    # A TPU belongs to the first process that imports TensorFlow.
    with contextlib.nullcontext() if values.use_tpu or tpus.local_generation() else processes.with_spare():
        request = run_request.from_flags(values, run_request.config_from(values), typed, beam_options)

        from pipeline.release.runner import run_pipeline

        run_pipeline(request)


if __name__ == "__main__":
    sys.exit(main())
