"""root/serving: the pushed versions, each with the record of where it came from. The highest number is served."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from configs.errors import InputError
from pipeline.artifacts import exports, outcomes, places
from pipeline.artifacts.exports import LINEAGE
from pipeline.console import processes
from pipeline.console.command import check_not_stopped
from pipeline.files import locks, storage

FORMAT_VERSION = 1
_SERVER_CONFIG_TEXT = """model_config_list {{
  config {{
    name: "default"
    base_path: {path}
    model_platform: "tensorflow"
    model_version_policy {{ specific {{ versions: {number} }} }}
  }}
}}
"""


class Version(NamedTuple):
    number: int
    folder: str
    lineage: dict[str, Any]  # Empty for a model that someone copied in by hand.


class Registry:
    def __init__(self, root: str) -> None:
        self.root, self.folder = root, storage.join(root, places.SERVING)
        self._work_folder = storage.join(root, ".release")
        self._check_owner: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """So that the model that a candidate was compared with is still the served one when it is pushed."""
        with locks.own_folder(self._work_folder, wait=True) as self._check_owner:
            yield

    def versions(self) -> list[Version]:
        found = []
        for number in exports.numbers(self.folder):
            folder, hint = storage.join(self.folder, str(number)), "Restore it, or delete that version."
            lineage = storage.read_json(storage.join(folder, LINEAGE), newest_version=FORMAT_VERSION, hint=hint)
            found.append(Version(number, folder, lineage or {}))
        return found

    def corruption(self, version: Version) -> str | None:
        """By its checksums, or, for one of the first release or from elsewhere, by loading it."""
        with contextlib.suppress(InputError):
            if "files" not in exports.describe(version.folder):
                failure = processes.failure_of(["-m", "trainer.running.load_check", f"--export_dir={version.folder}"])
                return failure and f"it does not load, {failure}"
        return exports.corruption(version.folder)

    def push(
        self,
        export_folder: str,
        lineage: dict[str, Any],
        *,
        content: str | None = None,
        extras: Mapping[str, bytes] = {},
    ) -> str:
        """`content` is the digest of the files that the gate saw, and `extras` are files that join them."""
        with tempfile.TemporaryDirectory() as scratch:
            exports.mirror(export_folder, scratch)
            corruption = exports.corruption(scratch) if exports.describe(scratch) else None
            if corruption or (content and content != exports.content_digest(export_folder)):
                raise InputError(
                    f"Nothing was pushed, since {export_folder} is not what was checked: "
                    f"{corruption or 'its files have changed'}. Run the same command again."
                )
            record = {**lineage, "format_version": FORMAT_VERSION, "pushed_at": outcomes.now()}
            storage.write_json(os.path.join(scratch, LINEAGE), record)
            for name, extra in extras.items():
                storage.write_bytes(os.path.join(scratch, name), extra)
            check_not_stopped()
            self._check_owner()
            folder = exports.publish(scratch, self.folder, staging_parent=self._work_folder)
        self.write_server_config()
        return folder

    def write_server_config(self) -> None:
        """Names the newest whole version. TensorFlow Serving by itself takes the highest folder, whole or not."""
        path, finished = storage.join(self.root, places.SERVER_CONFIG), exports.numbers(self.folder)
        if finished:
            text = _SERVER_CONFIG_TEXT.format(path=json.dumps(self.folder, ensure_ascii=False), number=finished[-1])
            if not storage.is_file(path) or storage.read_bytes(path) != os.fsencode(text):
                storage.write_bytes(path, os.fsencode(text))

    def follow_move(self) -> None:
        """TensorFlow Serving takes no relative path, so in a copied root the config still names the original."""
        with contextlib.suppress(InputError, OSError):  # The root may be read-only.
            text = os.fsdecode(storage.read_bytes(storage.join(self.root, places.SERVER_CONFIG)))
            named = json.dumps(self.folder, ensure_ascii=False)
            if text.startswith(_SERVER_CONFIG_TEXT.partition("{path}")[0].format()) and named not in text:
                self.write_server_config()

    def roll_back(self, number: int | None) -> tuple[Version, str]:
        """Pushes a copy of an earlier version, so that nothing is deleted and a running server follows by itself."""
        versions = self.versions()
        served = versions[-1]
        if number is None:  # Rolling back twice goes further back, not to the model that was just withdrawn.
            origin = served.lineage.get("copy_of", served.number)
            passed = {served.lineage.get("export_digest", ""), *withdrawn(versions)}
            earlier = [v for v in versions if v.number < origin and v.lineage.get("export_digest") not in passed]
            if not earlier:
                raise InputError(f"{self.folder} has no earlier model to go back to. Name one with --rollback_to=N.")
            number = earlier[-1].number
        target = next((version for version in versions[:-1] if version.number == number), None)
        if target is None:
            choices = ", ".join(str(version.number) for version in versions[:-1]) or "none yet"
            raise InputError(f"Version {number} is not an earlier version in {self.folder}. Those are: {choices}.")
        note = {"copy_of": target.lineage.get("copy_of", number), "withdraws": served.lineage.get("export_digest")}
        if corruption := self.corruption(target):
            raise InputError(
                f"Version {number} is corrupt: {corruption}. The served model stays. "
                "Choose another with --rollback_to=N."
            )
        return target, self.push(target.folder, target.lineage | note)


def withdrawn(versions: list[Version]) -> set[str]:
    """The digests of the exports that a rollback took out of service, and that none has brought back."""
    digests: set[str] = set()
    for version in versions:
        digests = (digests | {version.lineage.get("withdraws") or ""}) - {version.lineage.get("export_digest"), ""}
    return digests
