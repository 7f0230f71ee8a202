"""model_dir/history.json: the logged losses and the evaluations of a run, across restarts."""

import math
from collections.abc import Container
from typing import Any

from pipeline.files.documents import Document

CLOSING = "closing"  # Marks a row that is there only because the run ended on its step.


class History(Document):
    FILE, HINT = "history.json", "Delete it; only the curves and the choice of the best checkpoint are lost."

    losses: list[dict[str, Any]] = []  # step, and values by name
    evaluations: list[dict[str, Any]] = []  # step, split, metrics, a rank and perhaps a tie_break: lower is better

    @classmethod
    def until(cls, model_dir: str, step: float = math.inf) -> "History":
        """Leaves out what came after `step`, which a resumed run will do again."""
        return cls(**{name: [row for row in rows if row["step"] <= step] for name, rows in cls.load(model_dir) or ()})

    def reopen(self) -> None:
        """For a run that goes on past its end: forgets the rows that an unbroken run would not have."""
        for rows in (self.losses, self.evaluations):
            rows[:] = [row for row in rows if CLOSING not in row]

    def best_step(self, among: Container[int], *, with_closing: bool = True) -> int | None:
        """Of equals, the first."""
        rows = [row for row in self._on_val(with_closing) if row["rank"] is not None and row["step"] in among]
        return int(min(rows, key=lambda row: (row["rank"], row.get("tie_break", math.inf)))["step"]) if rows else None

    def evaluations_since_best(self) -> int:
        steps = {row["step"] for row in self._on_val(with_closing=False)}
        best = self.best_step(steps, with_closing=False) or 0
        return sum(step > best for step in steps)

    def _on_val(self, with_closing: bool) -> list[dict[str, Any]]:
        return [row for row in self.evaluations if row["split"] == "val" and (with_closing or CLOSING not in row)]
