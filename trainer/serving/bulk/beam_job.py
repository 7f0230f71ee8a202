"""The Beam pipeline. It moves only the chunks' keys, with transforms that every runner has."""

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions

from pipeline.preparation import beam_runners
from trainer.serving.bulk import worker


def build(keys: list[str], job: worker.Job, options: PipelineOptions, scratch: str) -> beam.Pipeline:
    # Here one worker is the default, since TensorFlow spreads each batch over the cores itself.
    is_alone = beam_runners.runs_locally(options) and options.view_as(DirectOptions).direct_num_workers == 1
    pipeline = beam_runners.new_pipeline(options, job.work_folder, scratch, predicts=True)
    pipeline | "Chunks" >> beam.Create(keys, reshuffle=not is_alone) | "Predict" >> beam.Map(_predict, job)
    return pipeline


def run(keys: list[str], job: worker.Job, options: PipelineOptions, scratch: str) -> None:
    beam_runners.carry_out(build(keys, job, options, scratch), options, job.failure_path)


def _predict(key, job):  # type: ignore[no-untyped-def]  # Beam would turn annotations into coders.
    worker.predict(key, job)
