"""Tells whether a dataset that release 0.1 made holds a TIFF that it read wrongly."""

import contextlib
import tempfile

from configs.schema import Config
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import images
from pipeline.formats.recognition import TIFF_SIGNATURES
from pipeline.sources import checksums, download
from pipeline.sources.items import SourceFile
from pipeline.sources.source import Source, read_contents


def holds_misread_files(dataset: Dataset, source: Source, config: Config) -> bool:
    if "reading" in dataset.manifest or source.is_synthetic or source.name in download.PUBLIC:
        return False
    key = f"TIFFs read rightly in {dataset.manifest['fingerprint']}"  # The answer costs a look into every file.
    if checksums.recall(key):
        return False
    with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
        examples = read_contents(source, config, scratch).examples
        if any(_was_misread(file, config) for example in examples for file in example.files):
            return True
    checksums.remember(key, True)
    return False


def _was_misread(file: SourceFile, config: Config) -> bool:
    with contextlib.suppress(OSError, images.UnreadableImageError):
        if storage.read_bytes(file.path, 0, 4) in TIFF_SIGNATURES:
            content = storage.read_bytes(file.path)
            return images.read(content, name=file.name, max_megapixels=config.limits.max_megapixels).was_misread
    return False
