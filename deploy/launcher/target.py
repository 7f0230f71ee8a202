"""What every place to run a job offers, and the gcloud calls that they are made of."""

import abc
import dataclasses
import enum
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from configs.errors import InputError

AGENT = Path(__file__).with_name("agent.py")
MAX_HOURS = 7 * 24
# For the agent to save and report between its own deadline and the platform's.
GRACE_SECONDS = 600
CURES = {
    "quota": "Ask for more quota under IAM & Admin, or try another zone, a smaller machine or --spot.",
    "capacity|resources available|STOCKOUT|POOL_EXHAUSTED": "Try again later, or in another zone.",
    "auth login|credential": "Run `gcloud auth login`.",
    "permission|has not been used|disabled": "docs/deploy.md lists the APIs and roles that each target needs.",
}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("project", None, "The Google Cloud project that pays.", values)
    flags.DEFINE_string("zone", None, "Such as us-central1-a.", values)
    flags.DEFINE_string("region", None, "Such as us-central1. Default: the zone's.", values)
    flags.DEFINE_string("bucket", None, "BUCKET or gs://BUCKET/PATH, where all state is kept.", values)
    flags.DEFINE_float("max_hours", 12, "The job is stopped after this long.", 0.001, MAX_HOURS, flag_values=values)
    flags.DEFINE_string("service_account", None, "What the job runs as. Default: the platform's own.", values)
    flags.DEFINE_bool("dry_run", False, "Print every command and job spec, and create nothing.", values)


@dataclasses.dataclass(frozen=True)
class Settings:
    project: str
    location: str
    folder: str  # In the bucket.
    seconds: int
    service_account: str | None
    dry_run: bool

    @classmethod
    def from_flags(cls, values: flags.FlagValues, place: str) -> "Settings":
        region = values.region or (values.zone or "").rpartition("-")[0]
        given = {
            "project": (values.project, r"[a-z0-9][a-z0-9.:-]*", "my-project"),
            "zone": (values.zone, r"[a-z]+-[a-z]+\d+-[a-z0-9]+", "us-central1-a"),
            "region": (region, r"[a-z]+-[a-z]+\d+", "us-central1"),
            "bucket": (values.bucket, r"(gs://)?[a-z0-9][a-z0-9._-]*[a-z0-9](/[\w./-]*)?", "my-bucket"),
        }
        for name in ("project", place, "bucket"):
            value, pattern, example = given[name]
            if not re.fullmatch(pattern, value or ""):
                raise InputError(
                    f"--{name} is {'not valid' if value else 'missing'}. Pass it as in --{name}={example}."
                )
        folder = f"gs://{values.bucket.removeprefix('gs://').rstrip('/')}/shardline"
        seconds = round(values.max_hours * 3600)
        return cls(values.project, given[place][0], folder, seconds, values.service_account, values.dry_run)


class Phase(enum.Enum):
    ABSENT = enum.auto()
    ALIVE = enum.auto()
    ENDED = enum.auto()  # It still exists, but will not run the job.


class Status(NamedTuple):
    phase: Phase
    detail: str = ""


class Launch(NamedTuple):
    """One resource's part in a job."""

    name: str
    folder: str
    deadline: int  # Seconds since 1970.
    seconds: int  # The platform's own limit.


class Creation(NamedTuple):
    command: list[str]
    files: dict[str, str]  # What the command reads from its working folder.


class GcloudError(InputError):
    """gcloud failed; the message quotes it."""


class Target(abc.ABC):
    kind: str
    is_recreated = False  # Whether the launcher replaces a lost resource; a managed job is retried by its platform.
    frees_its_name = True  # Once deleted, which may take a while; only then can the name be used again.
    device = "cpu"
    replicas = 1
    requirements = "cpu"
    needs_current_stack = False  # TensorFlow 2.15 has no kernels for its GPU.
    reuses_system_packages = False

    def __init__(self, settings: Settings, values: flags.FlagValues) -> None:
        self.settings, self.flags = settings, values

    @classmethod
    def define_flags(cls, values: flags.FlagValues) -> None:
        flags.DEFINE_bool("spot", False, "Use machines that cost less and can be preempted.", values)
        flags.DEFINE_multi_string("pip", [], "A requirement to install after the pinned ones", values)

    @abc.abstractmethod
    def creation(self, launch: Launch) -> Creation: ...

    @abc.abstractmethod
    def status_command(self, name: str) -> list[str]: ...

    @abc.abstractmethod
    def read_status(self, description: Any) -> Status: ...

    @abc.abstractmethod
    def deletion_command(self, name: str) -> list[str]: ...

    def status(self, name: str) -> Status:
        description = run_gcloud(self.status_command(name), missing_ok=True)
        return self.read_status(description) if description else Status(Phase.ABSENT)

    def delete(self, name: str) -> None:
        run_gcloud(self.deletion_command(name), missing_ok=True)

    def gcloud(self, *words: str) -> list[str]:
        return ["gcloud", *words, f"--project={self.settings.project}", "--quiet", "--format=json"]


def labels(name: str) -> dict[str, str]:
    return {"app": "shardline", "shardline-job": name}


def labels_flag(name: str) -> str:
    return "--labels=" + ",".join(f"{key}={value}" for key, value in labels(name).items())


def startup_script(launch: Launch, own_url: str = "") -> str:
    """The whole agent travels inside it, so that a VM that cannot read the bucket still deletes itself."""
    arguments = shlex.join([launch.folder, str(launch.deadline), own_url])
    return f"#!/bin/bash\nexec python3 - {arguments} <<'END_OF_AGENT'\n{AGENT.read_text()}END_OF_AGENT\n"


def run_gcloud(command: list[str], folder: str | None = None, *, missing_ok: bool = False) -> Any:
    if not shutil.which("gcloud"):
        raise InputError("gcloud is not on PATH. Install the Google Cloud CLI, or pass --dry_run.")
    # In a session of its own, so that Ctrl-C cannot cut short a request whose resource we must then delete.
    process = subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        output, complaint = process.communicate()
    except BaseException:
        process.communicate()
        raise
    if not process.returncode:
        return json.loads(output or "null")
    if missing_ok and re.search(r"NOT_FOUND|was not found|HTTPError 404", complaint):
        return None
    cause = complaint[max(0, complaint.find("ERROR:")) :].strip()
    hint = next((hint for pattern, hint in CURES.items() if re.search(pattern, cause, re.IGNORECASE)), "")
    raise GcloudError(f"gcloud failed. {cause}\n{hint}".strip())
