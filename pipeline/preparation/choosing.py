"""Chooses the config for a command that was given a source and no --config."""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import tempfile

from absl import flags

from configs.addresses import without_secrets
from configs.errors import InputError
from configs.loader import load_config
from configs.schema import Config
from pipeline.artifacts import config_files
from pipeline.console import command
from pipeline.files import checksums, storage
from pipeline.files.documents import Document

VERSION = 2  # Raise it when the same source should get another preset.


class _Choice(Document):
    preset: str
    seen: str


def config_from(values: flags.FlagValues) -> Config:
    """It sets --config to the preset that it takes, and names the config, and so its folders, after the source."""
    overrides = command.overrides_from(values)
    if values.config or not any(re.match(r"\s*data\.source\s*=", text) for text in overrides):
        return load_config(config_files.local_name(values.config), overrides)
    from pipeline import tasks  # It takes most of a second, which --help need not wait for.

    # Only the data's keys, since the others may be for a model that is yet to be chosen.
    keys = [text for text in overrides if re.match(r"\s*(data|limits)\.(?!kind|size)", text)]
    outputs = [getattr(values, name, None) for name in ("root", "data_dir")]
    choice, name = _choose(
        load_config(tasks.TASKS[0].preset, keys), tuple(map(storage.normalize, filter(None, outputs)))
    )
    command.log.info("Taking --config=%s: %s.", choice.preset, command.printable(choice.seen))
    values["config"].parse(choice.preset)
    values["set"].value = [f"name={name}", *values.set]
    values["set"].present = True
    return load_config(choice.preset, command.overrides_from(values))


def _choose(config: Config, outputs: tuple[str, ...]) -> tuple[_Choice, str]:
    from pipeline import tasks
    from pipeline.sources import corrections, presets, reading
    from pipeline.sources.source import locate
    from pipeline.sources.synthetic import SYNTHETIC

    source = locate(config, outputs=(*outputs, storage.normalize("runs")))
    place = source.name
    if source.index:  # It is named for the folder of its images, wherever the table itself lies.
        images = posixpath.commonprefix([file.path for file in source.files[1:]] or [place])
        place = posixpath.dirname(images).rstrip("/") or place
    name = name_for(place)
    if source.is_synthetic:
        return _Choice(preset=SYNTHETIC[source.name][2], seen="that is its source"), name
    # It is remembered, or each run would unpack an archive to find that nothing has changed.
    key = json.dumps([VERSION, source.digest, config.data.model_dump(mode="json")])
    file = f"preset-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with contextlib.suppress(InputError, OSError):
        if known := _Choice.load(checksums.folder(), file):
            return known, name
    with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
        fits = presets.fitting(reading.open_survey(source, config, scratch), source.index, or_near=True)
        if all(fit.is_near for fit in fits.values()) and any(map(corrections.read, outputs)):
            return _Choice(preset=tasks.TASKS[0].preset, seen=f"the labels are in {corrections.NAME}"), name
        if not fits:
            reading.read_contents(source, config, scratch)  # It says what is missing, and how to give it.
    if len(fits) != 1:
        ways = "".join(f"\n  --config={preset}: {command.printable(fit.seen)}." for preset, fit in fits.items())
        raise InputError(f"{source.name} fits {len(fits)} presets. Choose one with --config.{ways}")
    ((preset, fit),) = fits.items()
    choice = _Choice(preset=preset, seen="the source comes nearest to it" if fit.is_near else fit.seen)
    with contextlib.suppress(InputError):
        choice.save(checksums.folder(), file)
    return choice, name


def name_for(source: str) -> str:
    """Many projects call theirs `data`, so a hash of the place follows. Inside this folder, that survives a move."""
    place = without_secrets(source).removeprefix(os.path.join(os.getcwd(), ""))
    stem = re.sub(r"(\.tar)?\.[a-z]+$", "", posixpath.basename(place).removeprefix("builtin:"))
    words = re.sub(r"[^\w.]+", "-", stem).strip("-.")[:40] or "source"
    return f"{words}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:6]}"
