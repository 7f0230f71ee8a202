"""Small images and sources for tests."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.dataset import read_examples
from tests.support.commands import call


def picture(seed, height=32, width=32):
    """Flat blocks of random colours, so that any flip, turn or channel swap shows."""
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST))


def encoded(image, image_format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, image_format, **options)
    return file.getvalue()


def write(folder, files):
    """`files` maps a relative name to bytes, or to pixels that are saved as PNG."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else encoded(content))
    return Path(folder)


def pair(seed, side=32):
    return np.concatenate([picture(seed, side, side), picture(seed + 1000, side, side)], axis=1)


PAIRS = ["--config=demo", "--set=data.size=32", "--set=model.levels=4"]
CLASSES = ["--config=images"]


def prepare(source, *flags, data_dir="data", config=PAIRS):
    return call("pipeline.prepare", *config, f"--source={source}", f"--data_dir={data_dir}", *flags)


def manifest(data_dir="data"):
    return json.loads(Path(data_dir, "manifest.json").read_text())


def shard_hashes(data_dir="data"):
    from pipeline.dataset import Dataset

    return {split: [shard.sha256 for shard in shards] for split, shards in Dataset.open(data_dir).splits.items()}


def examples(split, data_dir="data"):
    return {example["id"]: example for example in read_examples(data_dir, split)}
