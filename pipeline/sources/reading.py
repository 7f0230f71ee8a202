"""Reads what a located source holds: by its index, or by the layout that fits."""

import dataclasses
import os

from configs.errors import InputError, flag
from configs.schema import Config
from pipeline.sources import accounting, archives, correcting, index, presets
from pipeline.sources.items import ChangedError, Contents, SourceFile
from pipeline.sources.layouts import read_layout
from pipeline.sources.source import Source
from pipeline.sources.survey import Survey
from pipeline.sources.synthetic import SYNTHETIC


def read_contents(source: Source, config: Config, scratch: str, *, corrects: bool = True) -> Contents:
    """`scratch` is a local folder for unpacked files, which must last as long as the contents are used."""
    kind = config.data.kind
    if source.is_synthetic:
        own_kind, blocks, _ = SYNTHETIC[source.name]
        if own_kind != kind:
            raise InputError(
                f"{source.name} holds {own_kind}, but the config needs {kind}. Pass another {flag('source')}."
            )
        return Contents(blocks=blocks(), reading=f"synthetic examples from {source.name}")
    survey = open_survey(source, config, scratch)
    if not survey.task.layouts:
        raise InputError(f"The config {config.name} makes its own data. Leave {flag('source')} out.")
    is_labelled = any(row["label"] for row in source.corrections.rows)
    try:
        contents = _read_index(source, survey) if source.index else read_layout(survey, source.name, is_labelled)
        presets.check_halves(survey)
    except ChangedError:
        raise
    except InputError as error:
        others = {name: own for name, own in presets.fitting(survey, source.index).items() if own.kind != kind}
        told = "".join(f"\nThe source fits `--config={name}`: {own.seen}." for name, own in others.items())
        is_folder = not (source.is_single_file or source.name.startswith("builtin:"))
        start = "" if is_folder else source.addresser()("")
        raise InputError(f"{error}{told}{index.advice(survey, source.name if is_folder else '', start)}") from None
    survey.findings.clear()  # They refer to the survey, which would keep every table alive.
    if corrects and source.corrections.rows and not contents.blocks:  # Arrays are corrected once they are read.
        contents = correcting.apply(contents, source, config.data)
    return dataclasses.replace(contents, streamed=survey.streamed)


def open_survey(source: Source, config: Config, scratch: str) -> Survey:
    survey = Survey(config, scratch, source.files)
    if source.is_single_file:
        survey.files = [survey.local(source.files[0])]
        if archives.is_archive(path := survey.files[0].path):
            max_bytes, folder = config.limits.max_unpacked_gigabytes * 1e9, os.path.join(scratch, "unpacked")
            survey.files = archives.unpack(path, folder, max_bytes, config.data.text_encoding, survey.doubt)
    accounting.leave_out(survey)
    return survey


def _read_index(source: Source, survey: Survey) -> Contents:
    assert source.index is not None
    files, arrays = {file.name: file for file in source.files[1:]}, dict[str, Contents]()
    parts = {cell: source.index.resolve(cell) for cell in source.index.paths() if cell not in files}
    for number, (place, container) in enumerate(source.containers.items()):
        config = survey.config.with_data(include=None, exclude=None)
        scratch = os.path.join(survey.scratch, f"part-{number}")
        wanted = {cell: path[len(place) + 1 :] for cell, path in parts.items() if path.startswith(f"{place}#")}
        inner = open_survey(container, config, scratch)
        members = {file.name: file for file in inner.files}
        if members.keys().isdisjoint(wanted.values()):  # Then they are records, or rows of an array.
            inner.config = config.with_data(strict=False)
            own = read_contents(container, config, scratch) if container.is_synthetic else read_layout(inner, place)
            members = {file.name: file for example in own.examples for file in example.files}
            members |= {file.name: file for file in own.unlabelled}
            if not members:
                arrays[place], members = own, {name: SourceFile(name, name, name) for name in wanted.values()}
        files |= {cell: members.get(name, SourceFile("", ""))._replace(name=cell) for cell, name in wanted.items()}
        survey.streamed |= inner.streamed
    contents = index.read(source.index, files.__getitem__, survey)
    contents.notes = survey.notes + contents.notes
    if arrays:
        if len(source.containers) > 1 or len(parts) < len(files):
            raise InputError(f"{source.name} names rows of {min(arrays)} beside other files. Keep one or the other.")
        contents.picks = {own.files[0].path: own._replace(files=()) for own in contents.examples}
        contents.examples, contents.blocks = [], arrays[min(arrays)].blocks
    return contents
