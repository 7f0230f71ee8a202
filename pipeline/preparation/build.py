"""Makes a dataset from a source: plan, run the job, check the result, and write the manifest last."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from configs.errors import CommandError, InputError
from configs.schema import Config
from pipeline.console.command import check_not_stopped, log
from pipeline.dataset import MANIFEST, Dataset
from pipeline.files import locks, ownership, storage
from pipeline.formats import decoding
from pipeline.preparation import aspect, findings, reuse, summary, survey
from pipeline.preparation.plan import Chunk, Plan, plan_arrays
from pipeline.sources import download
from pipeline.sources.items import Contents, FileExample, SourceFile
from pipeline.sources.source import Source, locate, read_contents

# Raise this when the same source and settings should give other bytes.
STAGE_VERSION = 3
_OWN_FOLDER = re.compile(r"(shards|\.work)-[0-9a-f]{12}(?=/)")


def fingerprint(source: Source, config: Config) -> str:
    parts = [STAGE_VERSION, source.digest, config.data.model_dump(mode="json", exclude={"source"})]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def prepare(config: Config, data_dir: str, *, source: Source | None = None, beam_options: Any = None) -> Dataset:
    """Returns the dataset in `data_dir`, making it first unless it is already this source's."""
    data_dir = storage.normalize(data_dir)
    source = source or locate(config, outputs=(data_dir,))
    wanted = fingerprint(source, config)
    if dataset := _up_to_date(data_dir, wanted):
        log.info("The dataset in %s is up to date.", data_dir)
    else:
        storage.check_writable(data_dir)
        if not any(storage.is_file(storage.join(data_dir, name)) for name in (MANIFEST, locks.LOCK_NAME)):
            ownership.check_unused(data_dir, [summary.PREVIEW], "--data_dir")
        with _removed_if_left_empty(data_dir), locks.own_folder(data_dir, wait=True) as check_owner:
            dataset = _up_to_date(data_dir, wanted)
            if dataset is None:
                log.info("Preparing %s in %s", source.name, data_dir)
                try:
                    dataset = _build(config, source, data_dir, wanted, beam_options)
                    check_not_stopped()
                    check_owner()
                    if dataset.schema.holds_images:
                        storage.write_bytes(storage.join(data_dir, summary.PREVIEW), summary.draw_preview(dataset))
                    storage.write_json(storage.join(data_dir, MANIFEST), dataset.manifest)
                finally:
                    with contextlib.suppress(CommandError):
                        check_owner()
                        _remove_unlisted(data_dir)
    summary.print_summary(dataset, source)
    return dataset


def _up_to_date(data_dir: str, wanted: str) -> Dataset | None:
    dataset = Dataset.find(data_dir)
    if dataset is None or dataset.manifest.get("fingerprint") != wanted:
        return None
    if decoding.has_heic() and any(item["reason"] == decoding.NEEDS_HEIC for item in dataset.manifest["rejected"]):
        return None
    try:
        dataset.verify(max_read_bytes=0)
    except InputError:
        log.warning("The dataset in %s is damaged, so it is prepared again.", data_dir)
        return None
    return dataset


def _build(config: Config, source: Source, data_dir: str, wanted: str, beam_options: Any) -> Dataset:
    work_name = f".work-{uuid.uuid4().hex[:12]}"
    with _scratch_folder(data_dir, work_name) as scratch:
        contents = read_contents(source, config, scratch)
        listed = [rejection._asdict() for rejection in contents.rejected]
        findings.check_losses(listed, len(contents.examples), config)
        _check_public_counts(source, contents)
        config = aspect.fitted_to(contents.examples, config)

        from pipeline.preparation import beam_job, beam_runners  # Slow to import, so bad input is refused first.

        options = beam_options or beam_runners.parse_options([])
        beam_runners.check_reachable(options, data_dir, "--data_dir")
        work_folder = scratch if beam_runners.runs_locally(options) else storage.join(data_dir, work_name)

        def run(chunks: list[Chunk], job: Plan) -> None:
            is_remote = storage.is_remote(work_folder)
            beam_job.run(_with_files_uploaded(chunks, work_folder) if is_remote else chunks, job, options, scratch)

        job = Plan(
            config,
            work_folder,
            storage.join(data_dir, f"shards-{wanted[:12]}"),
            counts={},
            has_several_labels=contents.has_several_labels,
            has_columns=any(example.columns for example in contents.examples),
        )
        reuse_key = reuse.reuse_key(config, STAGE_VERSION)
        stored = reuse.find_stored(contents.examples, data_dir, wanted, reuse_key)
        if reused := sum(len(part.rows) for part in stored):
            log.info("%s of %s examples were decoded before.", f"{reused:,}", f"{len(contents.examples):,}")
        ties = None
        if survey.is_needed(contents, job):
            surveyed = survey.take(contents, stored, job, run)
            listed = sorted(listed + surveyed.rejected, key=lambda item: item["name"])
            findings.check_losses(listed, len(surveyed.examples) - len(surveyed.rejected), config)
            chunks, job, ties = survey.lay_out(surveyed, contents, job)
        else:
            chunks, counts = plan_arrays(contents.blocks, config, work_folder)
            job = dataclasses.replace(job, counts=counts)
        run(chunks, job)
        source.check_at_rest(contents)
        origin = {"fingerprint": wanted, "reuse_key": reuse_key, "synthetic": source.is_synthetic}
        return Dataset(data_dir, origin | findings.describe(job, chunks, contents, listed, ties))


@contextlib.contextmanager
def _scratch_folder(data_dir: str, work_name: str) -> Iterator[str]:
    if storage.is_remote(data_dir):
        with tempfile.TemporaryDirectory(prefix="shardline-") as temporary:
            yield temporary
    else:  # Beside the dataset, so that workers on a shared disk see it, and /tmp's size is no limit.
        os.makedirs(os.path.join(data_dir, work_name))
        yield os.path.join(data_dir, work_name)


def _check_public_counts(source: Source, contents: Contents) -> None:
    expected = download.PUBLIC[source.name].counts if source.name in download.PUBLIC else None
    found = dict(collections.Counter(example.split for example in contents.examples))
    if expected and found != expected:
        raise InputError(
            f"The download holds {found} examples, not {expected}. "
            f"Delete {source.files[0].path} and run again, or pass your own copy with --source=PATH."
        )


def _with_files_uploaded(chunks: list[Chunk], work_folder: str) -> list[Chunk]:
    """Remote workers cannot read this machine's disk."""

    def upload(file: SourceFile) -> SourceFile:
        if storage.is_remote(file.path) or not os.access(file.path, os.R_OK):
            return file
        path = storage.join(work_folder, "source", hashlib.sha256(os.fsencode(file.path)).hexdigest())
        storage.copy_in(file.path, path)
        return file._replace(path=path)

    def upload_all(example: FileExample) -> FileExample:
        return example._replace(files=tuple(map(upload, example.files)))

    with ThreadPoolExecutor(8) as pool:
        return [c if c.stored else c._replace(examples=tuple(pool.map(upload_all, c.examples))) for c in chunks]


def _remove_unlisted(data_dir: str) -> None:
    """Removes our work folders, killed jobs' too, and the shard folders that the manifest doesn't name."""
    dataset = Dataset.find(data_dir)
    names = [entry.name for entry in storage.list_files(data_dir)]
    if not storage.is_remote(data_dir):
        names += [f"{name}/" for name in os.listdir(data_dir)]
    for name in {match[0] for match in map(_OWN_FOLDER.match, names) if match}:
        folder = storage.join(data_dir, name)
        if dataset is None or not dataset.shards("train")[0].path.startswith(f"{folder}/"):
            storage.remove_tree(folder)


@contextlib.contextmanager
def _removed_if_left_empty(data_dir: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        if os.path.isdir(data_dir) and os.listdir(data_dir) == [locks.LOCK_NAME]:
            storage.remove_tree(data_dir)
        raise
