"""Tells whether a dataset that release 0.1 made of a source was read rightly, and so may stay."""

import os
import tempfile

from configs.errors import InputError
from configs.schema import Config
from configs.sections.layout import Layout
from pipeline.formats import images
from pipeline.sources import archives, array_files, checksums, download, released_reading, sides
from pipeline.sources.bystanders import MASK_MARK
from pipeline.sources.folders import select_images
from pipeline.sources.items import SourceFile
from pipeline.sources.layouts import read_layout
from pipeline.sources.picture_tables import TABLE_NAME
from pipeline.sources.source import Source
from pipeline.sources.survey import Survey
from pipeline.sources.tfrecords import RECORD_NAME

# Change this when a layout changes what it makes of a source.
TAG = "layouts-2"
FEW_FILES = 1000


def revision(source: Source, config: Config) -> str | None:
    """None where release 0.1's reading stands, and otherwise a tag for the fingerprint."""
    data = config.data
    has_new_keys = any(getattr(data, key) != field.default for key, field in Layout.model_fields.items())
    # With a key or a kind that release 0.1 lacked, the fingerprint is not one of its own anyway.
    if source.is_synthetic or source.name in download.PUBLIC or has_new_keys or data.kind not in ("pairs", "classes"):
        return None
    key = f"{TAG} of {source.digest} as {data.kind}"
    stands = checksums.recall(key)
    if not isinstance(stands, bool):
        try:
            with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
                stands = _stands(source, Survey(config, scratch, source.files))
        except InputError:  # Preparing meets the same error, and reports it.
            return TAG
        if source.is_single_file or len(source.files) > FEW_FILES:
            checksums.remember(key, stands)
    return None if stands else TAG


def _stands(source: Source, survey: Survey) -> bool:
    is_labelled = survey.data.kind == "classes"
    if source.is_single_file:
        path = survey.local(source.files[0]).path
        if not archives.is_archive(path):
            return True
        survey.files, max_bytes = [], survey.config.limits.max_unpacked_gigabytes * 1e9
        for file in archives.unpack_each(path, survey.scratch, max_bytes, None, survey.doubt):
            if is_labelled and array_files.is_unmistakable(file):
                return True
            survey.files.append(file)
            if os.path.splitext(file.name)[1].lower() in images.SUFFIXES:  # A picture's name says all that we need.
                os.remove(file.path)
        survey.files.sort()
    pictures = select_images(survey.files)
    if not pictures or (is_labelled and any(map(array_files.is_unmistakable, survey.files))):
        return True
    if is_labelled and _only_folders_matter(pictures, survey):
        sample = list({file.name.rpartition("/")[0]: file for file in pictures}.values())
        if _read_alike(sample, Survey(survey.config, survey.scratch, sample)):
            return True
    return _read_alike(pictures, survey)


def _only_folders_matter(pictures: list[SourceFile], survey: Survey) -> bool:
    """With no table, TFRecord or mask about, one picture of each class folder stands for all the others."""
    others = set(survey.files).difference(pictures)
    if any(TABLE_NAME.search(file.name) or RECORD_NAME.search(file.name) for file in others):
        return False
    folders = {file.name.rpartition("/")[0] for file in pictures}
    if any(sides.worded_side(name) == sides.TARGET for folder in folders for name in folder.split("/")):
        return False
    return not any(MASK_MARK.search(file.name) for file in pictures)


def _read_alike(pictures: list[SourceFile], survey: Survey) -> bool:
    today = read_layout(survey, "the source")
    reader = released_reading.read_classes if survey.data.kind == "classes" else released_reading.read_pairs
    try:
        released = reader(pictures)
    except InputError:
        return False
    return (today.classes, today.examples) == (released.classes, released.examples)
