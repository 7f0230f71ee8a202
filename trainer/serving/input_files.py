"""Which files a prediction takes."""

import os
import posixpath
from collections.abc import Iterator

from configs.addresses import is_url
from configs.errors import InputError
from configs.schema import Config
from pipeline.console.command import log, printable
from pipeline.files import storage
from pipeline.formats import images
from pipeline.schema import Schema
from pipeline.sources import archives, download
from pipeline.sources.folders import select_images
from pipeline.sources.items import SourceFile, is_clutter
from pipeline.sources.reading import read_contents
from pipeline.sources.source import locate

# What holds images as numbers: IDX, NumPy, CSV, CIFAR-10's batches and TFRecords.
_ARRAY_MARKS = ("ubyte", ".npz", ".npy", ".csv", ".tsv", "_batch", ".tfrec")


def of_any_source(name: str, output_dir: str, config: Config, schema: Schema, scratch: str) -> list[SourceFile]:
    """Whatever --source takes. What has to be unpacked goes into `scratch`, a local folder."""
    _check_takes_images(schema)
    config = config.with_data(source=name)
    max_bytes = config.limits.max_unpacked_gigabytes * 1e9
    if name.startswith("builtin:"):
        return _checked(list(_examples(schema.input_field, config, output_dir, scratch)), name, output_dir)
    source = download.fetch(download.Download(name), max_bytes) if is_url(name) else storage.normalize(name)
    files = _listed(source, output_dir)
    if storage.is_file(source) and not select_images(files):
        local = storage.fetch(source, scratch)
        if archives.is_archive(local):
            folder = os.path.join(scratch, "members")
            files = archives.unpack(local, folder, max_bytes, config.data.text_encoding, log.warning)
    found = select_images(files)
    if not found and any(mark in file.name.lower() for file in files for mark in _ARRAY_MARKS):
        found = list(_examples(schema.input_field, config, output_dir, scratch))
    return _checked(found, name, output_dir)


def _listed(source: str, output_dir: str) -> list[SourceFile]:
    """In place of a checksum, a file on a disk has its size and time, which cost no reading."""
    if storage.is_file(source):
        return [SourceFile(posixpath.basename(source), source, storage.checksum(source))]
    own = f"{output_dir.removeprefix(f'{source}/')}/" if output_dir.startswith(f"{source}/") else ()  # Earlier results.
    entries, files = storage.list_files(source), []
    while entries:  # Each goes as it is used, so that a million files are never held twice.
        entry = entries.pop()
        if not is_clutter(entry.name) and not entry.name.startswith(own):
            mark = entry.checksum or f"{entry.size} {entry.stamp and entry.stamp[0]}"
            files.append(SourceFile(entry.name, storage.join(source, entry.name), mark))
    return files[::-1]


def _examples(field: str, config: Config, output_dir: str, scratch: str) -> Iterator[SourceFile]:
    """The inputs of a data set, as prepare finds them. Those with no file get one, named by their split and place."""
    source = locate(config, outputs=(output_dir,))
    contents, counts = read_contents(source, config, scratch), dict[str, int]()
    yield from sorted(example.files[0] for example in contents.examples)
    for block in contents.blocks:
        for pixels in block.arrays[field]:
            counts[block.split] = counts.get(block.split, -1) + 1
            name = f"{block.split}/{counts[block.split]:06d}.png"
            storage.write_bytes(path := os.path.join(scratch, "rows", name), images.encode(pixels, name), durable=False)
            yield SourceFile(name, path, source.digest)


def _check_takes_images(schema: Schema) -> None:
    if not schema.holds_images:
        raise InputError("This model takes numbers, not images. `shardline train --mode=eval` prints its predictions.")


def _checked(files: list[SourceFile], source: str, output_dir: str) -> list[SourceFile]:
    if not files:
        raise InputError(
            f"--input={printable(source)} does not exist or holds no images. Pass an image file or a folder of them."
        )
    if storage.is_remote(output_dir) or os.path.exists(output_dir):  # Even if they are earlier results.
        inputs = {hash(_resolved(file.path)) for file in files}
        if any(hash(_resolved(storage.join(output_dir, file.name))) in inputs for file in files):
            raise InputError(f"Results in {output_dir} would overwrite the input files. Choose another --output_dir.")
    storage.check_writable(output_dir)
    return files


def _resolved(path: str) -> str:
    return path if storage.is_remote(path) else os.path.realpath(path)
