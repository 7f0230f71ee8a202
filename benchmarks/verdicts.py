"""What grouping and cross-validation cost, and how well the suspects find labels that were changed on purpose."""

import csv
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.commands import timed
from benchmarks.trial import MEMORY, SECONDS, Rows, peak_megabytes
from pipeline.artifacts import evaluations, places, run_files
from pipeline.formats import records
from pipeline.preparation import embedding, siblings
from trainer import task
from trainer.kernels.runtime import load_tensorflow

PLANTED_SHARE, SEEDS = 0.05, 4
VIEWS, CLASSES, FEATURE_WIDTH = 4, 10, 6144


def sibling_search(count: int) -> Rows:
    """On random features, with four views of each thing."""
    generator, features = np.random.default_rng(0), np.empty((count, embedding.WIDTH), np.float16)
    for views in features.reshape(-1, VIEWS, embedding.WIDTH):
        views[:] = generator.standard_normal(embedding.WIDTH) + generator.standard_normal(views.shape) / 2
    began, things = time.perf_counter(), np.arange(count) // VIEWS
    groups, _ = siblings.find(siblings.of_features(features), things % CLASSES)
    measured = {SECONDS: time.perf_counter() - began, MEMORY: peak_megabytes()}
    return {f"{count:,} images": measured | {"% in the right group": 100 * float(np.mean(groups == things * VIEWS))}}


def cross_validation(count: int) -> Rows:
    """The real trainer for two epochs, with a random vector around its class's centre in place of each image's own."""
    load_tensorflow()
    from trainer.running.extraction import Extractor

    generator = np.random.default_rng(0)
    centres = generator.standard_normal((CLASSES, FEATURE_WIDTH), np.float32) / 10

    def vectors(_: object, payloads: Iterator[bytes], count: int) -> Iterator[bytes]:
        for label in (records.decode_features(payload)["label"][0] for payload in payloads):
            yield (centres[label] + generator.standard_normal(FEATURE_WIDTH, np.float32)).tobytes()

    settings = ["data.size=32", "data.storage=raw", "data.siblings=none", "schedule.epochs=2", "schedule.least_steps=0"]
    flags = ["--config=photos", *(f"--set={setting}" for setting in settings)]
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Extractor, "_rows", vectors):
        images = generator.integers(0, 256, (count, 4, 4, 3), np.uint8)
        np.savez(f"{folder}/source.npz", x_train=images, y_train=np.arange(count) % CLASSES)
        timed("pipeline.prepare", [*flags, f"--source={folder}/source.npz", f"--data_dir={folder}/data"])
        began = time.perf_counter()
        if code := task.main([*flags, f"--data_dir={folder}/data", f"--model_dir={folder}/run"]):
            raise SystemExit(code)
        stages, evaluation = run_files.read_timings(f"{folder}/run"), evaluations.read(f"{folder}/run")
        assert evaluation and evaluation.folds and evaluation.examples == count
    measured = {
        SECONDS: time.perf_counter() - began,
        "training (s)": stages["train"],
        "scoring (s)": stages["evaluate"],
    }
    return {f"{count:,} vectors": measured | {MEMORY: peak_megabytes()}}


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
