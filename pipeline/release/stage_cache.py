"""model_dir/stages.json: what each stage last ran on, so that it is skipped while that stays the same."""

import hashlib
import json
from typing import Any

from pipeline.artifacts.stage_versions import STAGE_VERSIONS
from pipeline.files.documents import Document


def stage_key(stage: str, *inputs: Any) -> str:
    return hashlib.sha256(json.dumps([stage, STAGE_VERSIONS[stage], inputs], sort_keys=True).encode()).hexdigest()


class _Stages(Document):
    FILE = "stages.json"

    stages: dict[str, Any] = {}


class StageCache:
    def __init__(self, model_dir: str) -> None:
        self._model_dir, self._stages = model_dir, (_Stages.load(model_dir) or _Stages()).stages

    def result(self, stage: str, key: str) -> Any:
        """What the stage recorded, or None unless it ran on this very key."""
        entry = self._stages.get(stage, {})
        return entry["result"] if entry.get("key") == key else None

    def last_result(self, stage: str) -> Any:
        return self._stages.get(stage, {}).get("result")

    def seconds(self, stage: str) -> float | None:
        return self._stages.get(stage, {}).get("seconds")

    def record(self, stage: str, key: str, result: Any, seconds: float | None) -> None:
        self._stages[stage] = {"key": key, "result": result, "seconds": seconds}
        _Stages(stages=self._stages).save(self._model_dir)
