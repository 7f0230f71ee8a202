"""Anomalies and regression on public data. Each set becomes an index, so that every contestant gets the same files."""

import csv
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import timed, timed_program
from benchmarks.trial import MEMORY, SECONDS, Rows
from pipeline.artifacts import evaluations, places
from pipeline.sources import index

SHOWN = {"auroc": "AUROC", "pixel_auroc": "pixel AUROC", "recall": "caught", "false_alarm_rate": "false alarms"}
SHOWN |= {"r2": "R²", "coverage": "coverage"}
CELLS, OTHER_CELLS = 400, 1000
# With glibc's defaults, choosing the coreset fragments the heap by 20 MB a step, until the machine has none left.
MALLOC = {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=65536:glibc.malloc.hugetlb=1"}

Row = tuple[object, str, str, object, str]  # file, split, label, mask, group


def _bottle(source: Path) -> Iterator[Row]:
    for file in sorted(source.glob("t*/*/*.png")):
        mask = source / "ground_truth" / file.parent.name / f"{file.stem}_mask.png"
        yield file, file.parts[-3], file.parent.name, mask if mask.exists() else "", str(file)


def _cookies(source: Path) -> Iterator[Row]:
    """Every defect is tested, since none is learned from."""
    for file in sorted(source.rglob("*.jpg")):
        label = "good" if "normal" in file.name else "anomaly"
        yield file, "train" if file.name.startswith("normal") else "test", label, "", str(file)


def _tiles(source: Path) -> Iterator[Row]:
    """Every third good tile is tested."""
    rows = list(csv.DictReader(source.with_name("tiles_groups.csv").read_text().splitlines()))
    good = sorted({row["tile"] for row in rows if "MT_Free" in row["file"]})
    for file, tile in ((source / row["file"], row["tile"]) for row in rows):
        label, mask = ("good", "") if tile in good else (file.parts[-3], file.with_suffix(".png"))
        yield file, "train" if tile in good and good.index(tile) % 3 else "test", label, mask, tile


def write_index(name: str, source: str, folder: str) -> str:
    rows = {"bottle": _bottle, "cookies": _cookies, "tiles": _tiles}[name](Path(source).absolute())
    Path(folder).mkdir(parents=True, exist_ok=True)
    table = Path(folder, f"{name}.csv")
    table.write_bytes(index.to_csv(["file", "split", "label", "mask", "group"], (map(str, row) for row in rows)))
    return str(table)


def anomaly(row: str, table: str) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        return {row: _run("anomaly", table, folder)}


def patchcore(row: str, table: str, python: str) -> Rows:
    script = str(Path(__file__).with_name("anomalib_peer.py"))
    with tempfile.NamedTemporaryFile() as result:
        measured = timed_program("anomalib", [python, script, table, result.name], **MALLOC)
        return {row: {SECONDS: measured[SECONDS], MEMORY: measured[MEMORY]} | json.load(result)}


def solar_cells(source: str, draws: int) -> Rows:
    """Each draw learns from other cells, and is scored on the same held-out ones. Each cell is its own group."""
    lines = [line.split() for line in Path(source, "labels.csv").read_text().splitlines()]
    cells = [[str(Path(source, name).absolute()), value, name] for name, value, _ in lines]
    pool, others = np.split(np.random.default_rng(99).permutation(len(cells)), [-OTHER_CELLS])
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(draws):
            learned = np.random.default_rng(seed).choice(pool, CELLS, replace=False)
            rows = [[*cells[n], split] for split, own in (("train", learned), ("test", others)) for n in own]
            Path(folder, "cells.csv").write_bytes(index.to_csv(["file", "value", "group", "split"], rows))
            found.append(_run("regression", f"{folder}/cells.csv", folder))
    return {f"draw {seed}": {n: v for n, v in own.items() if n.startswith("%")} for seed, own in enumerate(found)}


def _run(preset: str, table: str, folder: str) -> dict[str, float]:
    flags = [f"--config={preset}", f"--source={table}", f"--root={folder}/root", "--set=gate.compare=false"]
    measured, tested = timed("pipeline.run", flags), evaluations.read(places.find_run(f"{folder}/root"), "test")
    scores = {
        f"% {SHOWN[name]}": 100 * (own or 0)
        for name, own in (tested.metrics if tested else {}).items()
        if name in SHOWN
    }
    return {SECONDS: measured[SECONDS], MEMORY: measured[MEMORY]} | scores
