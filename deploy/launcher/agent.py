"""Runs on the rented machine: installs the job, runs it, sends its log to the bucket, and deletes a VM at the end.

python3 agent.py JOB_FOLDER DEADLINE OWN_URL

It starts before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

PID_FILE = "shardline-agent.pid"
BAD_ENVIRONMENT, STOPPED, NOT_TO_BE_RETRIED = 2, 75, 1
SEND_SECONDS, SAVE_SECONDS, ATTEMPTS = 5, 60, 8
TOKEN_URL = "http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token"


def request(method: str, url: str, body: bytes | None = None) -> bytes | None:
    """None if there is no such thing. An emulator takes no token."""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            headers = {"Content-Type": "application/octet-stream"}
            if not os.environ.get("STORAGE_EMULATOR_HOST"):
                asked = urllib.request.Request(TOKEN_URL, headers={"Metadata-Flavor": "Google"})
                with urllib.request.urlopen(asked, timeout=30) as answer:
                    headers["Authorization"] = "Bearer " + json.load(answer)["access_token"]
            with urllib.request.urlopen(
                urllib.request.Request(url, body, headers, method=method), timeout=120
            ) as answer:
                return bytes(answer.read())
        except Exception as error:  # A cut answer is no OSError.
            status = error.code if isinstance(error, urllib.error.HTTPError) else None
            if status == 404:
                break
            if status in (400, 401, 403) or attempt == ATTEMPTS:
                raise OSError(f"{method} {url} failed: {error}") from None
            time.sleep(0.1 * 2**attempt)
    return None


class Agent:
    def __init__(self, folder: str, deadline: int) -> None:
        self._bucket, _, self._prefix = folder[len("gs://") :].partition("/")
        self._host = os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        self._deadline = deadline
        self._child: subprocess.Popen[bytes] | None = None
        self._stopped_at: float | None = None
        self._unsent: list[bytes] = []

    def run(self) -> int:
        if self._read("exit.json"):  # The machine has rebooted since.
            return NOT_TO_BE_RETRIED
        signal.signal(signal.SIGTERM, lambda *_: self._stop())
        self._say("The machine has started.")
        self._send_log()
        try:
            code = self._run_job()
        except Exception as error:
            self._say(f"Error: the job could not be started: {error}")
            code = BAD_ENVIRONMENT
        is_overdue = time.time() > self._deadline
        if code and self._stopped_at:
            code = STOPPED
            self._say("--max_hours has passed; the same command goes on." if is_overdue else "The machine is stopping.")
        self._send_log()
        if code == STOPPED and not is_overdue:  # Not the end: another machine goes on.
            return code
        self._write("exit.json", json.dumps({"format_version": 1, "code": code}).encode())
        return NOT_TO_BE_RETRIED if code == STOPPED else code

    def _run_job(self) -> int:
        job = json.loads(self._read("job.json") or b"")
        os.chdir(tempfile.mkdtemp(prefix="shardline-"))
        os.environ.setdefault("HOME", os.getcwd())  # A startup script has none.
        for name, text in job["files"].items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, "utf-8")
        Path(job["wheel"]).write_bytes(self._read(job["wheel"]) or b"")
        if not (3, 10) <= sys.version_info[:2] <= (3, 13):
            raise OSError("the machine's python3 is not 3.10 to 3.13. Choose another image.")
        if job.get("needs_current_stack") and sys.version_info < (3, 12):
            raise OSError(
                "the machine's python3 gets TensorFlow 2.15, which has no kernels for this GPU. "
                "Choose an image with Python 3.12 or 3.13."
            )
        self._say("Installing the pinned requirements and the wheel.")
        if not self._install(job):
            raise OSError("the install failed, for the reason above.")
        for words in job["commands"]:
            if code := self._call("environment/bin/python", "-u", "-m", *words):
                return code
        return 0

    def _install(self, job: dict[str, list[str]]) -> bool:
        venv = [
            sys.executable,
            "-m",
            "venv",
            *["--system-site-packages"] * bool(job["reuses_system_packages"]),
            "environment",
        ]
        if self._call(*venv):  # Debian and Ubuntu package it apart.
            self._call("apt-get", "-qq", "update")
            self._call("apt-get", "-qq", "-y", "-o", "DPkg::Lock::Timeout=300", "install", "python3-venv")
            self._call(*venv)
        pip = ["environment/bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        pinned = "requirements-current.txt" if sys.version_info >= (3, 12) else "requirements-estimator.txt"
        steps = [
            ["--no-deps", "--no-compile", "--requirement", pinned],
            job["more_packages"],
            # No dependencies: on a TPU, tensorflow would overwrite the build that can use it.
            ["--no-deps", "--force-reinstall", str(job["wheel"])],
        ]
        return all(self._call(*pip, *step) == 0 for step in steps)

    def _call(self, *command: str) -> int:
        if self._stopped_at:
            return STOPPED
        child = self._child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        reader = threading.Thread(target=lambda: list(map(self._note, child.stdout or ())), daemon=True)
        reader.start()
        while child.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(SEND_SECONDS)
            if time.time() > self._deadline:
                self._stop()
            if self._stopped_at and time.time() > self._stopped_at + SAVE_SECONDS:
                child.kill()
            with contextlib.suppress(OSError):  # The lines are kept for the next try.
                self._send_log()
        reader.join(SEND_SECONDS)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode

    def _stop(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.time()
            if self._child:
                self._child.terminate()

    def _say(self, text: str) -> None:
        self._note(f"{text}\n".encode())

    def _note(self, line: bytes) -> None:
        self._unsent.append(line)
        with contextlib.suppress(OSError):  # The platform's own log.
            os.write(1, line)

    def _send_log(self) -> None:
        """Each part is a new object, since a bucket cannot append."""
        if count := len(self._unsent):
            self._write(f"log/{time.time_ns()}", b"".join(self._unsent[:count]))
            del self._unsent[:count]

    def _read(self, name: str) -> bytes | None:
        return request("GET", f"{self._host}/download/storage/v1/b/{self._bucket}/o/{self._object(name)}?alt=media")

    def _write(self, name: str, content: bytes) -> None:
        query = f"uploadType=media&name={self._object(name)}"
        request("POST", f"{self._host}/upload/storage/v1/b/{self._bucket}/o?{query}", content)

    def _object(self, name: str) -> str:
        return urllib.parse.quote(f"{self._prefix}/{name}", safe="")


def main(folder: str, deadline: str, own_url: str) -> int:
    try:
        Path(tempfile.gettempdir(), PID_FILE).write_text(f"{os.getpid()}\n")
        return Agent(folder, int(deadline)).run()
    finally:
        if own_url:
            request("DELETE", own_url)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
