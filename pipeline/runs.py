"""Lists a root's runs, oldest first, with the settings in which they differ.

shardline runs --root=DIR [--json]
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from pipeline.artifacts import metric_text
from pipeline.console import command
from pipeline.console.command import log_table
from pipeline.files import storage
from pipeline.release import inventory

HEADINGS = ["Run", "Date (UTC)", "Source", "Step", "Metric", "Served", "Settings that differ"]


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("root", "runs/demo", "The --root of `shardline run`.", values)
    flags.DEFINE_bool("json", False, "Print a list in JSON, and nothing else.", values)
    return command.run_command(_list, values, arguments, usage=__doc__)


def _list(values: flags.FlagValues, _: list[str]) -> None:
    root = storage.normalize(values.root)
    inventory.check_root(root)
    runs = inventory.list_runs(root)
    if values.json:
        print(json.dumps(runs, indent=1))
        return
    log_table([HEADINGS, *map(_cells, runs)])


def _cells(run: dict[str, Any]) -> list[str]:
    versions = ", ".join(map(str, run["versions"]))
    return [
        run["run"] + (" (latest)" if run["latest"] else ""),
        (run["date"] or "")[:16].replace("T", " "),
        run["source"] or "",
        str(run["step"]),
        f"{run['split']} {run['metric']} {metric_text.show_fully(run['value'])}" if run["metric"] else "",
        f"{'yes' if run['served'] else 'earlier'} ({versions})" if versions else "no",
        " ".join(f"{key}={value}" for key, value in run["settings"].items() if value is not None),
    ]


if __name__ == "__main__":
    sys.exit(main())
