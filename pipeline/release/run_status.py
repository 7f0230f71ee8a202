"""Stores how a run ended, whichever way that was, and draws the report again."""

import contextlib
from collections.abc import Iterator
from typing import Any

from configs.addresses import without_secrets
from configs.errors import DivergedError, StoppedError
from pipeline.artifacts import outcomes, places
from pipeline.artifacts.outcomes import Outcome, Stage, Status
from pipeline.console.command import failure_from, log
from pipeline.console.processes import ChildFailedError
from pipeline.files.locks import TakenOverError
from pipeline.machines import cluster
from pipeline.release import report

_STATUSES: dict[int, Status] = {DivergedError.exit_code: "diverged", StoppedError.exit_code: "interrupted"}


class RunStatus:
    """Gathers a run's outcome as it goes."""

    def __init__(self, root: str, outcome: Outcome) -> None:
        self.root, self.outcome = root, outcome
        self.stages: dict[str, Stage] = {}

    def note(self, **facts: Any) -> None:
        self.outcome = self.outcome.model_copy(update=facts)

    def store(self, status: Status, verdict: str) -> str:
        """Returns the report's path."""
        self.note(
            status=status, verdict=without_secrets(verdict), date=outcomes.now(), stages=tuple(self.stages.values())
        )
        outcomes.write(self.root, self.outcome)
        return report.refresh(self.root)

    @contextlib.contextmanager
    def even_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if self.outcome.status == "running" and not cluster.task()[0] and not isinstance(error, TakenOverError):
                self._store_failure(error)
            raise

    def _store_failure(self, error: BaseException) -> None:
        failure = failure_from(error)
        text = str(failure) if failure else f"{type(error).__name__}: {error}"
        if failure is error and isinstance(error, ChildFailedError):
            text = text or error.said or f"A stage ended with exit code {error.exit_code}."
        try:
            earlier = Outcome.load(self.root) if self.outcome.run is None else None
            if earlier and earlier.run:  # A mistyped command must not cost the root its report.
                failed = {"command": self.outcome.command, "date": outcomes.now(), "verdict": without_secrets(text)}
                earlier.model_copy(update={"later_failure": failed}).save(self.root)
                report.refresh(self.root)
            elif places.is_root(self.root):  # A mistyped first command leaves nothing behind.
                self.store(_STATUSES.get(failure.exit_code if failure else 1, "failed"), text)
        except Exception as second:  # What the user must hear is the first error.
            log.warning("The report in %s could not be brought up to date: %s", self.root, second)
