"""How long the search for siblings takes, and how well the suspects find labels that were changed on purpose."""

import csv
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import timed
from benchmarks.trial import Rows
from pipeline.artifacts import places
from pipeline.preparation import embedding, siblings

PLANTED_SHARE, SEEDS = 0.05, 4
VIEWS = 4


def sibling_search(count: int) -> Rows:
    """On random features, with four views of each thing."""
    generator, things = np.random.default_rng(0), np.arange(count) // VIEWS
    own, shared = (generator.standard_normal((rows, embedding.WIDTH), np.float32) for rows in (count, count // VIEWS))
    began = time.perf_counter()
    groups, _ = siblings.find(siblings.of_features(shared[things] + own / 2), things % 10)
    found = 100 * float(np.mean(groups == things * VIEWS))
    return {f"{count:,} images": {"seconds": time.perf_counter() - began, "% in the right group": found}}


def planted_in_flowers(source: str) -> Rows:
    labels = {str(file): file.parent.name for file in sorted(Path(source, "train").rglob("*.jpg"))}
    return _planted("flowers", labels, {file: file for file in labels})


def planted_in_tiles(source: str) -> Rows:
    rows = csv.DictReader(Path(source).with_name("tiles_groups.csv").read_text().splitlines())
    groups = {f"{source}/{row['file']}": row["tile"] for row in rows}
    return _planted("tiles", {file: "good" if "MT_Free" in file else "defective" for file in groups}, groups)


def _planted(row: str, labels: dict[str, str], groups: dict[str, str]) -> Rows:
    """`labels` and `groups` are by file. Whole groups get another label, and the run is not told the groups."""
    classes, names = sorted(set(labels.values())), sorted(set(groups.values()))
    scores, is_planted, total = [], [], 0
    with tempfile.TemporaryDirectory() as folder:
        for generator in map(np.random.default_rng, range(SEEDS)):
            chosen = generator.choice(names, round(PLANTED_SHARE * len(names)), replace=False)
            shifts, source = {name: generator.integers(1, len(classes)) for name in chosen}, Path(folder, "source")
            shutil.rmtree(source, ignore_errors=True)
            for number, (file, label) in enumerate(labels.items()):
                place = source / classes[(classes.index(label) + shifts.get(groups[file], 0)) % len(classes)]
                place.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, place / f"{number}.jpg")
            lenient = ["--set=gate.beat_baseline=false", "--set=gate.compare=false"]
            timed("pipeline.run", ["--config=photos", f"--source={source}", f"--root={folder}/root", *lenient])
            wrong = [groups[file] in shifts for file in labels]
            for own in csv.DictReader(Path(places.find_run(f"{folder}/root"), "suspects.csv").read_text().splitlines()):
                scores.append(float(own["score"]))
                is_planted.append(wrong[int(Path(own["file"]).stem)])
            total += sum(wrong)
    shares = {"% precision": np.mean(is_planted), "% mean score": np.mean(scores), "% recall": sum(is_planted) / total}
    return {row: {"listed": len(scores) / SEEDS} | {name: 100 * float(share) for name, share in shares.items()}}
