"""Lists the versions in root/serving, or goes back to an earlier one.

shardline versions --root=DIR [--rollback | --rollback_to=N]
"""

import sys
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from pipeline.artifacts import metric_text, places
from pipeline.console import command
from pipeline.console.command import log, printable
from pipeline.files import storage
from pipeline.release import report
from pipeline.release.registry import Registry, Version


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("root", "runs/demo", "The --root of `shardline run`.", values)
    flags.DEFINE_bool("rollback", False, "Serve the model before the served one.", values)
    flags.DEFINE_integer("rollback_to", None, "Serve this version again.", 1, flag_values=values)
    return command.run_command(_list, values, arguments, usage=__doc__)


def _list(values: flags.FlagValues, _: list[str]) -> None:
    registry = Registry(storage.normalize(values.root))
    if not registry.versions():
        raise InputError(f"{registry.folder} holds no version. Check --root, or use `shardline run` first.")
    registry.follow_move()
    if values.rollback or values.rollback_to:
        places.check_may_be_a_root(registry.root)
        with registry.locked():
            target, folder = registry.roll_back(values.rollback_to)
            log.info("Version %d is served again, as %s", target.number, folder)
            report.refresh(registry.root)
    versions = registry.versions()
    for version in versions:
        log.info("%d%s: %s", version.number, " (served)" if version is versions[-1] else "", _describe(version))


def _describe(version: Version) -> str:
    lineage = version.lineage
    if "metrics" not in lineage:
        return "not pushed by Shardline"
    metrics = ", ".join(
        f"{name} {metric_text.show_fully(value)}" for name, value in lineage["metrics"].items() if "/" not in name
    )
    origin = f"; a copy of {lineage['copy_of']}" if "copy_of" in lineage else ""
    model = f"{lineage['config']['name']}, step {lineage['step']}, data {lineage['data_fingerprint'][:12]}"
    return printable(f"{lineage['pushed_at']}; {model}; {lineage['split']} {metrics}{origin}")


if __name__ == "__main__":
    sys.exit(main())
