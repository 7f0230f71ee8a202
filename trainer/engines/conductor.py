"""What an engine asks of whoever keeps the schedule. It asks `next_count()`, runs that many steps and calls
`after_call()`; at 0 it calls `finish()`.
"""

import contextlib
from collections.abc import Callable
from typing import Protocol

from configs.errors import DivergedError
from trainer.learning.built_model import State
from trainer.learning.learner import Report


class Conductor(Protocol):
    step: int

    @property
    def schedule_end(self) -> int:
        """Under train.max_minutes, the engine hands this to its learner before each call."""

    def in_charge(self) -> contextlib.AbstractContextManager[None]: ...

    def next_count(self) -> int: ...

    def after_call(self, report: Report, read_state: Callable[[], State]) -> None: ...

    def finish(self, read_state: Callable[[], State]) -> None: ...

    def diverged(self, what: str) -> DivergedError: ...
