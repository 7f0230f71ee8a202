"""Imports TensorFlow ahead of need, and then runs the one module that its parent names. See processes.with_spare.

python -m trainer.spare PIPE
"""

import importlib
import json
import os
import runpy
import sys

from pipeline.console import command
from pipeline.machines.allocator import long_lived
from trainer.kernels.runtime import load_tensorflow


def _import(*_: object) -> None:
    load_tensorflow()
    with long_lived(freezes=True):
        importlib.import_module("trainer.running.training")


def main() -> None:
    code = command.run_command(_import, command.base_flags(), [], usage=__doc__)
    with open(int(sys.argv[1])) as pipe:
        request = "" if code else pipe.read()
    if not request:
        command.exit_at_once(code)
    module, sys.argv[1:], environment = json.loads(request)
    os.environ.update(environment)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
