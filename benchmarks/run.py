"""Measures the product beside its peers, interleaved, and writes JSON, a table and a chart for each benchmark.

python -m benchmarks.run [NAME...] [--rounds=N] [--sources_dir=DIR]
"""

import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from benchmarks import tables
from benchmarks.suite import BENCHMARKS, Bench, Benchmark
from benchmarks.trial import BEGAN_VARIABLE, Rows, Trial
from configs.errors import InputError, suggest
from pipeline.console import command
from pipeline.console.command import log
from pipeline.console.processes import failure_of
from pipeline.files import storage
from pipeline.machines import tpus
from trainer.kernels.runtime import installed_version

FORMAT_VERSION = 1
LIBRARIES = ("tensorflow", "tensorflow-tpu", "keras", "torch", "jax", "dm-sonnet", "apache-beam")


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_integer("rounds", 3, "How many turns each contestant gets.", 1, flag_values=values)
    flags.DEFINE_integer("scale", 1, "Times as many steps. Try 50 on an accelerator.", 1, flag_values=values)
    flags.DEFINE_string("sources_dir", None, "Holds facades/, mnist/ and cifar-10-binary.*. Default: download.", values)
    flags.DEFINE_string("output_dir", "runs/benchmarks", "For the results, and the prepared data.", values)
    flags.DEFINE_bool("use_tpu", False, "Train on this machine's TPU. A GPU is used wherever there is one.", values)
    flags.DEFINE_string(
        "other_python", None, "A Python with the other TensorFlow stack, to time beside this one.", values
    )
    flags.DEFINE_string("anomalib_python", None, "A Python with anomalib, for `anomalies`.", values)
    flags.DEFINE_bool("torch_compile", False, "Also time torch.compile, which takes minutes to start.", values)
    usage = f"{__doc__}\nNames: {', '.join(BENCHMARKS)}. Default: all.\n"
    return command.run_command(_run, values, arguments, usage=usage, keep_unknown=True)


def _run(values: flags.FlagValues, names: list[str]) -> None:
    for name in names:
        if name not in BENCHMARKS:
            raise InputError(f"There is no benchmark {name}. {suggest(name, BENCHMARKS)}")
    tpus.find_tpu(values.use_tpu, None, [])
    if values.other_python and not shutil.which(values.other_python):
        raise InputError(f"--other_python={values.other_python} does not run. Name the python in another environment.")
    folder = os.path.abspath(values.output_dir)
    pythons = values.other_python, values.anomalib_python
    bench, machine = (
        Bench(folder, values.sources_dir, values.scale, values.use_tpu, *pythons, values.torch_compile),
        _machine(),
    )
    for name in names or BENCHMARKS:
        benchmark = BENCHMARKS[name](bench)
        samples, problems = _measure(benchmark, values.rounds)
        if not samples:
            raise InputError(f"Nothing of {name} could run: {' '.join(problems)}")
        text = "\n\n".join([f"### {benchmark.title}", tables.table(samples, benchmark.baseline), *problems]) + "\n"
        document = {"format_version": FORMAT_VERSION, "title": benchmark.title, "machine": machine, "samples": samples}
        speed_ups = tables.speed_ups(samples, benchmark.baseline)
        storage.write_json(f"{folder}/{name}.json", {**document, "speed_ups": speed_ups, "not_run": problems})
        storage.write_bytes(f"{folder}/{name}.md", text.encode())
        storage.write_bytes(f"{folder}/{name}.png", tables.chart(samples, benchmark.title))
        log.info("\n%s", text)
    log.info("Results: %s", folder)


def _measure(benchmark: Benchmark, rounds: int) -> tuple[tables.Samples, list[str]]:
    samples: tables.Samples = {}
    problems: dict[int, str] = {}
    for _ in range(rounds):
        for number, trial in enumerate(benchmark.trials):
            try:
                for row, columns in {}.items() if number in problems else _take_turn(trial).items():
                    for column, value in columns.items():
                        samples.setdefault(row, {}).setdefault(column, []).append(value)
            except InputError as error:
                problems[number] = f"Not run: {trial.arguments.get('row', trial.function)}. {error}"
    return samples, list(problems.values())


def _take_turn(trial: Trial) -> Rows:
    if missing := [module for module in trial.needs if not importlib.util.find_spec(module)]:
        raise InputError(f"It needs {missing[0]}; `pip install '.[benchmarks]'` installs the peers.")
    with tempfile.NamedTemporaryFile() as result:
        words = ["-m", "benchmarks.trial", trial.function, json.dumps(trial.arguments), result.name]
        # The peers that run on TensorFlow get oneDNN too.
        environment = {"TF_ENABLE_ONEDNN_OPTS": "1", **os.environ, BEGAN_VARIABLE: str(time.time())}
        environment["PYTHONPATH"] = os.pathsep.join(
            [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        )
        if cause := failure_of(words, python=trial.python, env=environment):
            raise InputError(f"It ended with {cause}.")
        return dict(json.load(result))


def _machine() -> dict[str, Any]:
    details = Path("/proc/cpuinfo").read_text().splitlines() if os.path.exists("/proc/cpuinfo") else []
    gpus = subprocess.getoutput("nvidia-smi --list-gpus").splitlines() if shutil.which("nvidia-smi") else []
    return {
        "processor": next((line.partition(": ")[2] for line in details if "model name" in line), platform.processor()),
        "cores": os.cpu_count(),
        "gpus": gpus,
        "tpu": tpus.local_generation(),
        "python": platform.python_version(),
        **{name: version for name in LIBRARIES if (version := installed_version(name))},
    }


if __name__ == "__main__":
    sys.exit(main())
