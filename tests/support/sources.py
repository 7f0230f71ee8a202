"""Reads sources as `prepare` does, but stops before the pixels, so that a test of a layout takes milliseconds."""

import collections
import functools
import tempfile
from hashlib import md5
from pathlib import Path

import pytest

from configs.errors import InputError
from configs.loader import load_config
from configs.schema import Config
from pipeline.formats.recognition import SUFFIXES
from pipeline.sources.accounting import leave_out
from pipeline.sources.items import SourceFile
from pipeline.sources.layouts import read_layout
from pipeline.sources.reading import read_contents
from pipeline.sources.source import locate
from pipeline.sources.survey import Survey
from tests.support.pictures import write


@functools.cache
def _preset(name) -> Config:
    return load_config(name, [])


def configured(preset, **keys):
    config = _preset(preset)
    data = type(config.data).model_validate(config.data.model_dump() | keys)
    return config.model_copy(update={"data": data})


def names(*patterns, count=3):
    """Each pattern with {n} counted up."""
    return [pattern.format(n=n) for pattern in patterns for n in range(count)]


def read(pictures, preset="photos", texts=None, **keys):
    """Only `texts`, by name, are written to disk: a layout never opens an image."""
    texts = {name: text if isinstance(text, bytes) else text.encode() for name, text in (texts or {}).items()}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        texts |= {name: b"" for name in pictures if Path(name).suffix.lower() not in SUFFIXES}
        write(folder, texts)
        checksums = {name: name for name in pictures} | {name: md5(text).hexdigest() for name, text in texts.items()}
        files = sorted(SourceFile(name, f"{folder}/{name}", checksum) for name, checksum in checksums.items())
        leave_out(survey := Survey(configured(preset, **keys), folder, files))
        return read_layout(survey, "source")


def read_path(path, preset="photos", **keys):
    config = configured(preset, source=str(path), **keys)
    return read_contents(locate(config), config, tempfile.mkdtemp(dir="."))


def refusal(*arguments, reader=read, **keys):
    with pytest.raises(InputError) as caught:
        reader(*arguments, **keys)
    return str(caught.value)


def labels(contents):
    """The names of each example's classes, by its file."""
    return {
        example.files[0].name: " ".join(contents.classes[n] for n in example.labels or [example.label] if n is not None)
        for example in contents.examples
    }


def counts(contents):
    """Examples by split, and the files that are unlabelled or rejected."""
    found = collections.Counter(example.split for example in contents.examples)
    return dict(+collections.Counter(found, unlabelled=len(contents.unlabelled), rejected=len(contents.rejected)))
