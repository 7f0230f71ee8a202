"""The version that a new model is set beside, and what is known of its data."""

import contextlib
import dataclasses
import functools
from typing import Any

from configs.errors import InputError
from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts import exports, places, profiles
from pipeline.artifacts.outcomes import Drift
from pipeline.artifacts.profiles import Profile
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.preparation import drift, profiling
from pipeline.release.registry import Registry, Version
from pipeline.release.run_folder import FOLDER_DIGITS
from pipeline.schema import Schema


@dataclasses.dataclass
class ServedModel:
    root: str
    version: Version
    is_overruled: bool  # A person chose to serve the new model, whatever it replaced.

    @classmethod
    def find(cls, registry: Registry, export_digest: str) -> "ServedModel | None":
        """Once pushed, an export is still set beside the model that it replaced, so that a rerun finds the same."""
        versions = registry.versions()
        others = [version for version in versions if version.lineage.get("export_digest") != export_digest]
        if not others:
            return None
        return cls(registry.root, others[-1], others[-1] is not versions[-1] and "copy_of" in versions[-1].lineage)

    @property
    def schema_and_config(self) -> tuple[Schema, Config] | None:
        with contextlib.suppress(InputError):  # The comparison says why it cannot be loaded.
            return exports.schema_and_config(self.version.folder)
        return None

    @functools.cached_property
    def profile(self) -> Profile | None:
        """The first release's versions hold none, but their dataset may still be in the root."""
        lineage = self.version.lineage
        try:
            if profile := profiles.Profile.load(self.version.folder, exports.DATA_PROFILE):
                return profile
            name = lineage.get("data_fingerprint", "")[:FOLDER_DIGITS]
            dataset = Dataset.find(storage.join(self.root, places.DATA, name)) if name else None
            if dataset and dataset.content_digest == lineage.get("data_digest"):
                return profiling.measure(dataset)
        except InputError as error:  # Corruption to what is old must not keep out what is new.
            log.warning("Nothing can be said of the data of version %d. %s", self.version.number, error)
        return None

    def drift_to(self, new: Profile, comparison: dict[str, Any] | None) -> list[Drift]:
        lineage = self.version.lineage
        if lineage.get("data_digest") == new.data_digest:
            return [Drift("data", False, "The examples are the very same")]
        unknown = Drift(
            "data", False, "The data was not compared: that version has no profile, and its dataset is gone"
        )
        findings = drift.compare(self.profile, new) if self.profile else [unknown]
        differences = (comparison or {}).get("differences", {})
        scored = differences.get("shared") or differences.get("all") or {"metric": ""}
        meaning, before = tasks.meaning(scored["metric"]), lineage.get("metrics", {}).get(scored["metric"])
        if meaning and meaning.is_rate and None not in (before, scored["served"]):
            findings.append(
                drift.of_rate(scored["metric"], before, lineage["examples"], scored["served"], scored["examples"])
            )
        return findings
