"""Starts a job or reattaches to it, streams its log, replaces a lost machine, and deletes it at the end.

The launcher and the agent meet only in the job's folder in the bucket: job.json, log/*, and exit.json.
"""

import contextlib
import json
import shlex
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from configs.errors import InputError, StoppedError
from deploy.launcher import packages
from deploy.launcher.job import FORMAT_VERSION, Job
from deploy.launcher.target import AGENT, GRACE_SECONDS, GcloudError, Launch, Phase, Target, run_gcloud
from pipeline.console.command import log, on_stop_signals
from pipeline.console.processes import ChildFailedError
from pipeline.files import storage

POLL_SECONDS = 10
# A machine may be preempted while it boots, but not often in a row.
MOST_SILENT_MACHINES = 3
RETRY_CREATION_SECONDS = 120


def rehearse(target: Target, job: Job) -> None:
    launch = _launch(target, job, int(time.time()) + target.settings.seconds)
    creation = target.creation(launch)
    log.info("# A dry run: nothing is created.\n%s", shlex.join(target.status_command(job.name)))
    for folder, files in _by_folder(target, job).items():
        if files:
            log.info("# Upload %d files to %s, such as %s", len(files), folder, next(iter(files)))
    log.info("# Upload this checkout's wheel, %s and job.json to %s", ", ".join(job.files), launch.folder)
    for name, text in creation.files.items():
        for agent in (AGENT.read_text(), json.dumps(AGENT.read_text())[1:-1]):
            text = text.replace(
                agent, f"<the text of deploy/launcher/agent.py>{agent[-1] if agent[-1].isspace() else ' '}"
            )
        log.info("# %s:\n%s", name, text.rstrip())
    log.info("%s\n# The machine runs:", shlex.join(creation.command))
    for words in job.description["commands"]:
        log.info("%s", shlex.join(["python", "-m", *words]))
    log.info("# At the end, or on Ctrl-C:\n%s", shlex.join(target.deletion_command(job.name)))


def supervise(target: Target, job: Job) -> None:
    for folder in (target.settings.folder, job.root):
        storage.check_writable(folder)
    watch = _Watch(target, job)
    phase, deadline = target.status(job.name).phase, watch.stored_deadline()
    is_under_way = deadline is not None and (phase is Phase.ALIVE or watch.exit_code() is not None)
    try:
        if is_under_way:
            log.info("Reattaching to the %s %s.", target.kind, job.name)
        else:
            deadline = watch.stage()
            watch.create(deadline, replacing=phase is not Phase.ABSENT)
        assert deadline is not None
        code = watch.follow(deadline)
    except BrokenPipeError:  # The terminal has gone, as when a laptop closes. The job goes on.
        raise
    except BaseException:
        watch.clean_up()
        raise
    watch.clean_up()
    log.info("The job ended with exit code %d. Its files are in %s", code, job.root)
    if code:
        raise ChildFailedError(code)


def upload(files: dict[str, str], folder: str) -> None:
    """Skips what an earlier upload finished."""
    present = {storage.join(folder, entry.name) for entry in storage.list_files(folder)} if files else set()
    if missing := [address for address in files if address not in present]:
        log.info("Uploading %d files to %s", len(missing), folder)
        pool = ThreadPoolExecutor(8)
        try:
            list(pool.map(lambda address: storage.copy_in(files[address], address), missing))
        finally:
            pool.shutdown(cancel_futures=True)


def _by_folder(target: Target, job: Job) -> dict[str, dict[str, str]]:
    folders = (f"{target.settings.folder}/{name}" for name in ("sources", "backbones"))
    return {
        folder: {address: file for address, file in job.uploads.items() if address.startswith(f"{folder}/")}
        for folder in folders
    }


def _launch(target: Target, job: Job, deadline: int) -> Launch:
    seconds = max(0, deadline - int(time.time())) + GRACE_SECONDS
    return Launch(job.name, f"{target.settings.folder}/jobs/{job.name}", deadline, seconds)


class _Watch:
    def __init__(self, target: Target, job: Job) -> None:
        self._target, self._job = target, job
        self._folder = _launch(target, job, 0).folder
        self._log: dict[str, bytes] = {}

    def stored_deadline(self) -> int | None:
        return self._read("job.json", "deadline")

    def exit_code(self) -> int | None:
        return self._read("exit.json", "code")

    def stage(self) -> int:
        """Uploads all that the machine needs, and returns the job's deadline."""
        job = self._job
        for folder, files in _by_folder(self._target, job).items():
            upload(files, folder)
        storage.remove_tree(self._folder)
        with tempfile.TemporaryDirectory() as scratch:
            wheel = packages.build_wheel(Path(scratch))
            storage.copy_in(str(wheel), f"{self._folder}/{wheel.name}")
        deadline = int(time.time()) + self._target.settings.seconds
        document = {**job.description, "files": job.files, "wheel": wheel.name, "deadline": deadline}
        storage.write_json(f"{self._folder}/job.json", document)
        return deadline

    def create(self, deadline: int, *, replacing: bool) -> None:
        target, name = self._target, self._job.name
        if replacing:
            target.delete(name)
            while target.frees_its_name and target.status(name).phase is not Phase.ABSENT:
                time.sleep(POLL_SECONDS)
        log.info("Creating the %s %s. Ctrl-C deletes it; closing the terminal does not.", target.kind, name)
        creation = target.creation(_launch(target, self._job, deadline))
        with tempfile.TemporaryDirectory() as scratch:
            for file_name, text in creation.files.items():
                Path(scratch, file_name).write_text(text)
            run_gcloud(creation.command, scratch)

    def follow(self, deadline: int) -> int:
        silent_machines, parts_before, shown = 0, 0, ""
        while True:
            try:
                # In this order: the agent writes its log, then exit.json, and only then deletes its machine.
                status, code = self._target.status(self._job.name), self.exit_code()
                self._stream()
            except InputError as error:  # This machine's network is no reason to stop a job elsewhere.
                if time.time() > deadline + GRACE_SECONDS:
                    raise
                log.warning("The job cannot be seen just now. %s", error)
                time.sleep(POLL_SECONDS)
                continue
            if code is not None:
                return code
            if status.detail and status.detail != shown:
                log.info("%s: %s", self._target.kind, shown := status.detail)
            if time.time() > deadline + (GRACE_SECONDS if status.phase is Phase.ALIVE else 0):
                raise StoppedError("--max_hours has passed. Run the same command again to resume.")
            if status.phase is Phase.ALIVE:
                time.sleep(POLL_SECONDS)
                continue
            silent_machines = 0 if len(self._log) > parts_before else silent_machines + 1
            parts_before = len(self._log)
            self._replace(deadline, silent_machines, status.detail)

    def clean_up(self) -> None:
        target, name = self._target, self._job.name
        with on_stop_signals(lambda *_: None):  # A second Ctrl-C must not leave a machine running.
            try:
                log.info("Deleting the %s %s.", target.kind, name)
                target.delete(name)
            except GcloudError as error:
                hint = shlex.join(target.deletion_command(name))
                raise InputError(f"{name} may still be running and billed. Delete it with: {hint}\n{error}") from None
            with contextlib.suppress(InputError):
                self._stream()
                if self._log:
                    path = f"{self._job.root}/logs/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.txt"
                    storage.write_bytes(path, b"".join(self._log.values()))
                storage.remove_tree(self._folder)

    def _replace(self, deadline: int, silent_machines: int, detail: str) -> None:
        target = self._target
        if silent_machines >= (MOST_SILENT_MACHINES if target.is_recreated else 1):
            raise InputError(
                f"The {target.kind} ended before it ran anything ({detail or 'it is gone'}). Check the quota, and that "
                "its service account may read and write the bucket; docs/deploy.md lists the roles."
            )
        if not target.is_recreated:
            raise StoppedError(f"The {target.kind} ended early ({detail}). Run the same command again to resume.")
        log.info("The %s was preempted. A new one goes on from the last checkpoint.", target.kind)
        while time.time() < deadline:
            try:
                self.create(deadline, replacing=True)
                return
            except GcloudError as error:  # Just after a preemption, a zone often has no machine to spare.
                log.warning("%s\nTrying again in %d seconds.", error, RETRY_CREATION_SECONDS)
                time.sleep(RETRY_CREATION_SECONDS)

    def _stream(self) -> None:
        for entry in storage.list_files(f"{self._folder}/log"):
            if entry.name not in self._log:
                self._log[entry.name] = storage.read_bytes(f"{self._folder}/log/{entry.name}")
                sys.stdout.write(self._log[entry.name].decode(errors="replace"))
        sys.stdout.flush()

    def _read(self, name: str, key: str) -> int | None:
        document = storage.read_json(f"{self._folder}/{name}", newest_version=FORMAT_VERSION, hint="Delete it.")
        return None if document is None else int(document[key])
