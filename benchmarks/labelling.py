"""How many labels the review page needs from nothing, with a source's own labels as the answers."""

import math
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.trial import Rows
from pipeline import prepare
from pipeline.artifacts import evaluations, places
from pipeline.sources import index
from shardline.reviewing.decisions import decide
from shardline.reviewing.desk import Desk
from trainer import task
from trainer.kernels.runtime import load_tensorflow

COUNTS = (10, 15, 20, 25, 30, 40, 50, 60, 80, 100, 130)
SHOWN = (10, 20, 40)
SEEDS, POOL_SHARE, WANTED = 10, 0.8, 0.95


def labels_needed(source: str) -> Rows:
    """Each seed draws a pool from train. The scores on test are those of `photos`, averaged over the seeds."""
    load_tensorflow()
    train, test = (sorted(Path(source, split).absolute().rglob("*.jpg")) for split in ("train", "test"))
    with tempfile.TemporaryDirectory() as folder:
        draws = (np.random.default_rng(seed).permutation(len(train)) for seed in range(SEEDS))
        pools = [[train[row] for row in rows[: round(POOL_SHARE * len(train))]] for rows in draws]
        orders = {"the page's order": [_as_asked(pool, Path(folder)) for pool in pools], "random order": pools}
        rows: Rows = {}
        for name, own in orders.items():
            curve = dict[int, float]()
            for count in COUNTS:
                curve[count] = float(np.mean([_accuracy(order[:count], test, Path(folder)) for order in own]))
                if curve[count] >= WANTED and count >= max(SHOWN):
                    break
            needed = next((count for count in curve if curve[count] >= WANTED), math.inf)
            rows[name] = {"labels": needed} | {f"% at {count}": 100 * curve[count] for count in SHOWN}
    return rows


def _as_asked(pool: list[Path], folder: Path) -> list[Path]:
    """Labels the first image of the queue, again and again."""
    shutil.rmtree(images := folder / "pool", ignore_errors=True)
    images.mkdir()
    for number, file in enumerate(pool):
        shutil.copyfile(file, images / f"{number}.jpg")
    (folder / "review" / "corrections.csv").unlink(missing_ok=True)
    desk, order = Desk(str(folder / "review"), str(images), None, ()), list[Path]()
    desk.add_features()
    while len(order) < COUNTS[-1]:
        row = desk.queues().select("unlabelled")[0]
        order.append(pool[int(Path(desk.catalog.items[row].file.name).stem)])
        decide(desk.catalog, {row: ("label", (order[-1].parent.name,))})
    return order


def _accuracy(labelled: list[Path], test: list[Path], folder: Path) -> float:
    rows = ([str(file), file.parent.name, file.parent.parent.name] for file in (*labelled, *test))
    (table := folder / index.NAME).write_bytes(index.to_csv(["file", "label", "split"], rows))
    data_dir, model_dir = folder / "root" / places.DATA / ("0" * 12), folder / "model"
    shutil.rmtree(model_dir, ignore_errors=True)
    flags = ["--config=photos", f"--data_dir={data_dir}"]
    # The stages of `shardline run` up to its score, in this process. The export would take three times as long.
    codes = [prepare.main([*flags, f"--source={table}"])]
    codes += [
        task.main([*flags, f"--model_dir={model_dir}", *own])
        for own in (["--mode=train"], ["--mode=eval", "--split=test"])
    ]
    assert not any(codes)
    scored = evaluations.read(str(model_dir), "test")
    assert scored is not None
    return scored.metrics["accuracy"] or 0
