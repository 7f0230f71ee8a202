"""The `shardline` command. It only finds a subcommand's module, so that --help loads nothing."""

import difflib
import importlib
import os
import sys
from collections.abc import Sequence

from shardline.packages import own_packages

COMMANDS = {
    "run": ("pipeline.run", "Take a source to a served model: prepare, train, evaluate, export, gate and push."),
    "prepare": ("pipeline.prepare", "Turn a source into a dataset."),
    "train": ("trainer.task", "Train, evaluate or export one run, or predict with it."),
    "tune": ("pipeline.tune", "Search for the settings that score best on val."),
    "predict": ("trainer.predict", "Predict a file, a folder or a bucket of any size with a served model."),
    "serve": ("trainer.serve", "Serve a model, with a page to try it on."),
    "review": ("shardline.review", "Check and correct a root's labels in a browser, and train again."),
    "runs": ("pipeline.runs", "List a root's runs."),
    "versions": ("pipeline.versions", "List a root's served versions, or roll back."),
    "clean": ("pipeline.clean", "Free the disk of runs and datasets that nothing needs."),
    "preview": ("trainer.preview", "Draw the examples that a model would be given."),
    "doctor": ("trainer.doctor", "Check this machine, a dataset and a run."),
    "tpu-check": ("trainer.tpu_check", "Check that a model compiles for a TPU, with no TPU."),
}
USAGE = "\n".join(
    [
        "Usage: shardline COMMAND [flags]\n",
        *(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items()),
        "\n`shardline COMMAND --help` lists a command's flags. `shardline run` alone trains a small demo.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    name, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(USAGE)
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("shardline"))
        return 0
    if name not in COMMANDS:
        nearest = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Start with one of: {', '.join(COMMANDS)}."
        print(f"Error: There is no command {name!r}. {hint}", file=sys.stderr)
        return 2
    with own_packages():
        if os.getcwd() not in sys.path:  # For a model named as package.module:Class.
            sys.path.append(os.getcwd())
        command = importlib.import_module(COMMANDS[name][0]).main
        return int(command(flags, program="shardline run") if name == "run" else command(flags))
