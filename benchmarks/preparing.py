"""pipeline.prepare beside the usual Beam job, at ten times the data, and on a source that grows.

The last is a command too, which times whole processes. Elsewhere imports are not timed.

python -m benchmarks.preparing [--files=N] [--side=PIXELS] [--config=PRESET] [Beam's own flags]
"""

import gc
import gzip
import io
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
from absl import flags
from PIL import Image

from benchmarks import commands
from benchmarks.data import draw_photos
from benchmarks.trial import MEMORY, SECONDS, Rows, peak_megabytes
from configs.errors import InputError
from configs.loader import load_config
from pipeline.console import command
from pipeline.dataset import MANIFEST
from pipeline.machines.allocator import keep_freed_memory
from pipeline.preparation import beam_runners, build
from pipeline.sources import archives
from pipeline.sources.source import locate


def product(row: str, preset: str, source: str) -> Rows:
    keep_freed_memory()  # As the command does.
    return _timed(row, lambda folder: build.prepare(load_config(preset, [f"data.source={source}"]), folder))


def usual(row: str, source: str) -> Rows:
    """MNIST's 70,000 images, an element each, through Reshuffle and WriteToTFRecord."""
    import tensorflow as tf

    def read(stem: str) -> Iterator[tuple[bytes, int]]:
        pixels, labels = (
            gzip.decompress(next(Path(source).glob(f"{stem}-{part}*")).read_bytes()) for part in ("images", "labels")
        )
        return ((pixels[16 + 784 * row : 16 + 784 * (row + 1)], label) for row, label in enumerate(labels[8:]))

    def encode(example: Any) -> Any:
        image = tf.train.Feature(bytes_list=tf.train.BytesList(value=[example[0]]))
        label = tf.train.Feature(int64_list=tf.train.Int64List(value=[example[1]]))
        return tf.train.Example(
            features=tf.train.Features(feature={"image": image, "label": label})
        ).SerializeToString()

    def run(folder: str) -> None:
        with beam.Pipeline(options=beam_runners.parse_options([])) as pipeline:
            for stem in ("train", "t10k"):
                encoded = (
                    pipeline
                    | f"Name {stem}" >> beam.Create([stem])
                    | f"Read {stem}" >> beam.FlatMap(read)
                    | f"Encode {stem}" >> beam.Map(encode)
                )
                (
                    encoded
                    | f"Shuffle {stem}" >> beam.Reshuffle()
                    | f"Write {stem}" >> beam.io.WriteToTFRecord(f"{folder}/{stem}")
                )

    return _timed(row, run)


def growing(preset: str, files: int, side: int, beam_flags: Sequence[str] = ()) -> Rows:
    """A full run, the same again, and one with 1% more files, which must equal a fresh run."""
    with tempfile.TemporaryDirectory() as folder:

        def prepare(data_dir: str) -> dict[str, float]:
            own = [f"--config={preset}", f"--source={folder}/source", f"--data_dir={folder}/{data_dir}"]
            return commands.timed(
                "pipeline.prepare", [*own, *beam_flags], SHARDLINE_CACHE=f"{folder}/cache-of-{data_dir}"
            )

        draw_photos(Path(folder, "source"), range(files), side)
        rows = {"full": prepare("grown"), "unchanged": prepare("grown")}
        draw_photos(Path(folder, "source"), range(files, files + files // 100), side)
        rows |= {"1% more": prepare("grown"), "1% more, afresh": prepare("fresh")}
        if Path(folder, "grown", MANIFEST).read_bytes() != Path(folder, "fresh", MANIFEST).read_bytes():
            raise InputError("The grown dataset differs from a fresh one.")
    return rows


def copies(preset: str, source: str | None, folder: str, times: int) -> str:
    """A folder with the source's files unpacked, `times` over. The copies differ a little, as real files would."""
    if os.path.isdir(folder):
        return folder
    located = locate(load_config(preset, [f"data.source={source}"] if source else []))
    with tempfile.TemporaryDirectory(dir=os.path.dirname(folder)) as scratch:
        files = (
            archives.unpack(located.files[0].path, f"{scratch}/packed", np.inf, None, print)
            if located.is_single_file
            else located.files
        )
        for copy in range(times):
            for file in files:
                _copy(Path(file.path), Path(file.name), Path(scratch, "copies"), copy)
        shutil.move(f"{scratch}/copies", folder)
    return folder


def _copy(file: Path, name: Path, folder: Path, copy: int) -> None:
    content = file.read_bytes()
    if name.suffix == ".jpg":
        name = Path(name.parent.name, f"{copy}-{name.name}")
        if copy:
            shifted = io.BytesIO()
            Image.fromarray(np.roll(Image.open(file), 9 * copy, axis=0)).save(shifted, "JPEG", quality=95)
            content = shifted.getvalue()
    else:
        name = Path(name.name)
        if name.suffix == ".bin":  # CIFAR-10's batches grow by appending.
            records = np.frombuffer(content, np.uint8).reshape(-1, 3073)
            content = np.column_stack([records[:, 0], np.roll(records[:, 1:], copy, axis=1)]).tobytes()
        elif copy:
            return
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with open(folder / name, "ab") as output:
        output.write(content)


def _timed(row: str, job: Callable[[str], object]) -> Rows:
    with beam.Pipeline(options=beam_runners.parse_options([])) as pipeline:  # Beam imports its runner on first use.
        pipeline | beam.Impulse()
    gc.collect()  # Of what the imports left.
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        job(folder)
        return {row: {SECONDS: time.perf_counter() - began, MEMORY: peak_megabytes()}}


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_integer("files", 100_000, "How many photos the source starts with.", 100, flag_values=values)
    flags.DEFINE_integer("side", 240, "Their height in pixels.", 8, flag_values=values)
    flags.DEFINE_string("config", "photos", "A preset for class folders.", values)

    def measure(values: flags.FlagValues, beam_flags: list[str]) -> None:
        for row, columns in growing(values.config, values.files, values.side, beam_flags).items():
            command.log.info("%s: %s", row, ", ".join(f"{value:.1f} {name}" for name, value in columns.items()))

    return command.run_command(measure, values, arguments, usage=__doc__, keep_unknown=True)


if __name__ == "__main__":
    sys.exit(main())
