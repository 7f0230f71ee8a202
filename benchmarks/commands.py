"""Whole commands, as a user waits for them: with their imports and all their child processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.trial import CPU_SECONDS, MEMORY, RATE, SECONDS, Rows, peak_megabytes, seconds_each
from configs.errors import InputError
from pipeline.artifacts import places
from pipeline.console import events, processes
from trainer.kernels.runtime import load_tensorflow

ACCURACY = "% right on test"


def timed(module: str, arguments: Sequence[str], **variables: str) -> dict[str, float]:
    return timed_program(module, [*processes.module_command(module), *arguments], **variables)


def timed_program(name: str, words: Sequence[str], **variables: str) -> dict[str, float]:
    """CPU time includes the local worker processes, and memory is that of the largest process."""
    began = time.perf_counter()
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, env={**os.environ, **variables})
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise InputError(f"{name} failed; its message is above.")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return {SECONDS: time.perf_counter() - began, CPU_SECONDS: usage.ru_utime + usage.ru_stime, MEMORY: megabytes}


def run(row: str, flags: list[str]) -> Rows:
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/events", "w+") as told:
        measured = timed("pipeline.run", [*flags, f"--root={folder}/root"], **{events.VARIABLE: told.name})
        if seconds := sum(event.get("backbone_seconds", 0) for event in events.read(told)):
            measured["% not the backbone"] = 100 * (1 - seconds / measured[SECONDS])
        tested = [
            json.loads(path.read_text()) for path in Path(folder).glob("root/model/*/evaluations/test/metrics.json")
        ]
    return {row: measured | ({ACCURACY: 100 * tested[0]["metrics"]["accuracy"]} if tested else {})}


def rerun(source: str) -> Rows:
    """A first run, and another after five labels have changed and ten photos have been added."""
    with tempfile.TemporaryDirectory() as folder:
        train = Path(shutil.copytree(source, f"{folder}/source"), "train")
        classes, photos = sorted(train.iterdir()), sorted(train.rglob("*.jpg"))[::37]
        added = {photo: photo.read_bytes() for photo in photos[:10]}
        for photo in added:
            photo.unlink()
        flags = ["--config=photos", f"--source={folder}/source", f"--root={folder}/root"]
        rows = {"the first run": timed("pipeline.run", flags)}
        for photo, content in added.items():
            photo.write_bytes(content)
        for photo in photos[10:15]:
            photo.rename(classes[classes.index(photo.parent) - 1] / photo.name)
        return rows | {"after the changes": timed("pipeline.run", flags)}


def script(row: str, source: str) -> Rows:
    with tempfile.NamedTemporaryFile() as result:
        return {row: timed("benchmarks.torch_photos", [source, result.name]) | {ACCURACY: 100 * float(result.read())}}


def predict(row: str, root: str, source: str, count: int) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        measured = timed("trainer.predict", [f"--model={root}", f"--input={source}", f"--output_dir={folder}"])
    return {row: {RATE: count / measured[SECONDS], SECONDS: measured[SECONDS], MEMORY: measured[MEMORY]}}


def first_prediction(row: str, root: str, file: str) -> Rows:
    code = "import sys, shardline; shardline.load(sys.argv[1]).predict(sys.argv[2])"
    return {row: timed_program("The prediction", [sys.executable, "-c", code, root, file])}


def bare_model(row: str, root: str, batch_size: int, seconds: float) -> Rows:
    """The export on one batch in memory, once it is loaded and warm."""
    load_tensorflow()
    from trainer.evaluating.loaded_export import loaded

    with loaded(places.find_export(root)) as export:
        shape = batch_size, *export.schema.shapes[export.schema.input_field]
        batch = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        each = seconds_each(lambda: export.saved_model.signatures["serving_default"](image=batch), seconds)
    return {row: {RATE: batch_size / each, SECONDS: each, MEMORY: peak_megabytes()}}
