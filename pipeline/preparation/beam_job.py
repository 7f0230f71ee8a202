"""Builds and runs the Beam pipeline. It uses only transforms that every runner has."""

import copy
import pickle
from typing import cast

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import PipelineOptions

from pipeline.files import storage
from pipeline.machines import capacity
from pipeline.preparation import beam_runners, stages
from pipeline.preparation.beam_runners import runs_locally
from pipeline.preparation.plan import Chunk, Plan

# Codecs, hashes and file I/O release the GIL, so threads fill the cores with no start-up cost.
# A process takes seconds to import Beam, which only a long job earns back.
PROCESSES_FROM_FILES = 20_000
# Arrays need no decoding. Below this, one worker is done before several have connected and shared out the work.
WORKERS_FROM_BYTES = 64 * 2**20


def build(chunks: list[Chunk], job: Plan, options: PipelineOptions, scratch: str) -> beam.Pipeline:
    if runs_locally(options):
        _choose_workers(options, chunks, job)
    is_alone = runs_locally(options) and options.view_as(pipeline_options.DirectOptions).direct_num_workers == 1
    pipeline = beam_runners.new_pipeline(options, job.work_folder, scratch)
    # In files, since a job's graph is copied many times, and Dataflow refuses one over 10 MB.
    for chunk in chunks:
        storage.write_bytes(_chunk_path(job, chunk.number), pickle.dumps(chunk), durable=False)
    numbers = pipeline | "Chunks" >> beam.Create([chunk.number for chunk in chunks], reshuffle=not is_alone)
    if job.is_survey:
        numbers | "Survey" >> beam.Map(_survey, job)
    else:
        (
            numbers
            | "Spill" >> beam.FlatMap(_spill, job)
            | "GroupByShard" >> beam.GroupByKey()
            | "WriteShards" >> beam.Map(_write, job)
        )
    return pipeline


def run(chunks: list[Chunk], job: Plan, options: PipelineOptions, scratch: str) -> None:
    options = copy.deepcopy(options)  # They are completed for this job, and another may follow.
    beam_runners.carry_out(build(chunks, job, options, scratch), options, stages.failure_path(job))


# Untyped on purpose: Beam would turn the stages' annotations into coders that need registering.
def _survey(number, job):  # type: ignore[no-untyped-def]
    stages.survey_chunk(_read_chunk(job, number), job)


def _spill(number, job):  # type: ignore[no-untyped-def]
    return stages.spill_chunk(_read_chunk(job, number), job)


def _write(group, job):  # type: ignore[no-untyped-def]
    stages.write_shard(group, job)


def _chunk_path(job: Plan, number: int) -> str:
    return storage.join(job.work_folder, f"chunk-{number}")


def _read_chunk(job: Plan, number: int) -> Chunk:
    return cast(Chunk, pickle.loads(storage.read_bytes(_chunk_path(job, number))))


def _choose_workers(options: PipelineOptions, chunks: list[Chunk], job: Plan) -> None:
    direct = options.view_as(pipeline_options.DirectOptions)
    stated = {flag.partition("=")[0] for flag in options._flags or ()}
    if "--direct_num_workers" not in stated:
        array_bytes = sum(job.counts.values()) * job.schema.example_bytes
        is_short = chunks[0].arrays_path and not job.is_survey and array_bytes < WORKERS_FROM_BYTES
        direct.direct_num_workers = 1 if is_short else min(capacity.usable_cores(), len(chunks))
    if "--direct_running_mode" not in stated and direct.direct_num_workers != 1:
        is_long = sum(len(chunk.examples) for chunk in chunks if not chunk.stored) >= PROCESSES_FROM_FILES
        direct.direct_running_mode = "multi_processing" if is_long else "multi_threading"
