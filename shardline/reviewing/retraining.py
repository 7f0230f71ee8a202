"""“Train again”: the root's last command in a child process, and what came of it."""

import os
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

from configs.errors import RefusedError
from configs.loader import as_yaml
from configs.schema import Config
from pipeline.artifacts import metric_text
from pipeline.release.report import commands, overview, subjects
from shardline import running


class Retraining:
    def __init__(self, root: str, config: Config, flags: Sequence[str], folder: str) -> None:
        self.status: dict[str, Any] = {"is_running": True, "text": "Starting…"}
        self._root = root
        threading.Thread(target=self._train, args=(config, flags, folder), daemon=True).start()

    def _train(self, config: Config, flags: Sequence[str], folder: str) -> None:
        def report(progress: running.Progress) -> None:
            share = (progress.step or 0) / progress.last_step if progress.last_step else None
            self.status = {"is_running": True, "text": progress.text.strip(), "share": share}

        try:
            with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
                print(as_yaml(config), file=file, flush=True)
                words = [*(commands.as_preset(config) or [f"--config={file.name}"]), f"--root={self._root}", *flags]
                code, failure = running.follow(words, report, folder if os.path.isdir(folder) else None)
            self.status = self._verdict() if code in (0, RefusedError.exit_code) else _failed(failure)
        except Exception as error:  # Or the page would wait for ever.
            self.status = _failed(str(error))

    def _verdict(self) -> dict[str, Any]:
        subject = subjects.latest(self._root)
        outcome, answer = subject.outcome, overview.serving(subject)
        assert outcome is not None
        metric, comparison, lines = subject.metric, outcome.comparison or {}, []
        if outcome.status == "unchanged":
            return {"tone": "plain", "headline": "Nothing that it learns from has changed", "lines": [outcome.verdict]}
        if metric in comparison.get("served", ()):
            count = comparison["examples"]
            before, after = (
                metric_text.show(comparison[side][metric], None, count) for side in ("served", "candidate")
            )
            lines.append(
                f"Before and after, on the same {count:,} labels: {metric} {before} for version "
                f"{comparison['version']}, and {after} now."
            )
        for scored in subject.scored:
            lines.append(
                f"{metric} {scored.method}, {scored.examples:,} examples: {scored.show(metric)}. {scored.caveat}"
            )
        headline = f"Released as version {outcome.version}" if outcome.status == "pushed" else answer.headline
        return {"tone": answer.tone, "headline": headline, "lines": [*lines, *answer.sentences]}


def _failed(text: str) -> dict[str, Any]:
    return {"tone": "bad", "headline": "Training failed. Your corrections are kept", "lines": [text]}
