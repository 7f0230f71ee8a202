"""A stand-in for Dataflow, whose worker is a clean process with only the staged package."""

import io
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path

from apache_beam.options.pipeline_options import SetupOptions

from pipeline.files import storage
from pipeline.preparation.workers import Workers
from tests.support import google_apis

WORKER = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
sys.path.insert(0, "unpacked")
import apache_beam as beam
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
import pipeline
assert "unpacked" in pipeline.__file__, pipeline.__file__
options = beam.options.pipeline_options.PipelineOptions([])
proto = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
beam.Pipeline.from_runner_api(proto, FnApiRunner(), options).run().wait_until_finish()
"""


def work(package, job):
    """The worker has TensorFlow only if the package asks for it."""
    shutil.rmtree("unpacked", ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(package)) as wheel:
        wheel.extractall("unpacked")
    hidden = [] if "tensorflow" in next(Path("unpacked").glob("*/METADATA")).read_text() else ["tensorflow"]
    subprocess.run([sys.executable, "-I", "-c", WORKER, *hidden], input=job, check=True)


def stand_in(monkeypatch):
    """Each job is built for Dataflow, and then run by `work`."""

    def run(pipeline):
        assert type(pipeline.runner).__name__ == "DataflowRunner"
        (package,) = pipeline.options.view_as(SetupOptions).extra_packages
        work(Path(package).read_bytes(), pipeline.to_runner_api().SerializeToString())
        return types.SimpleNamespace(wait_until_finish=lambda: None)

    def reachable(workers, files, reachable=Workers.reachable):
        assert all(file.path.startswith("gs://") for file in reachable(workers, files))
        return reachable(workers, files)

    monkeypatch.setattr("apache_beam.Pipeline.run", run)
    monkeypatch.setattr(Workers, "reachable", reachable)


class Handler(google_apis.Handler):
    """The server's one fate is "DONE", "FAILED" or "no quota"."""

    def route(self, path, query, body):
        (fate,) = self.server.fates
        if self.command == "POST":
            self.server.created.append(body)
            if fate == "no quota":
                return google_apis.refusal(403, "RESOURCE_EXHAUSTED", "Quota exceeded")
            if fate == "FAILED":  # Beam asks for messages only while it waits.
                return 200, {"id": "1", "currentState": "JOB_STATE_PENDING"}
            job = body["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"]
            folder = job.rpartition("/")[0]
            (package,) = (entry.name for entry in storage.list_files(folder) if entry.name.endswith(".whl"))
            work(storage.read_bytes(f"{folder}/{package}"), storage.read_bytes(job))
        if path.endswith("/messages"):
            error = {"time": "2026-01-01T00:00:00Z", "messageImportance": "JOB_MESSAGE_ERROR"}
            return 200, {"jobMessages": [{**error, "messageText": "The workers did not start"}]}
        return 200, {"id": "1", "currentState": f"JOB_STATE_{fate}"}
