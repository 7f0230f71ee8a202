"""Times the real trainer: from TFRecords, with logging on. The only addition is a clock at the end of each call."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.trial import FIRST_STEP, MEMORY, RATE, START_UP, STEP, Rows, peak_megabytes, seconds_since_start
from pipeline.machines.tpus import find_tpu
from trainer import task
from trainer.kernels import runtime


class Mark(NamedTuple):
    step: int
    seconds: float
    resident_megabytes: float


def steps(row: str, flags: list[str], warm_up: int, count: int) -> Rows:
    marks, batch_size = _train(flags, warm_up + count, warm_up)
    first = next(mark for mark in marks if mark.step >= warm_up)
    each = (marks[-1].seconds - first.seconds) / (marks[-1].step - first.step)
    beginning = {START_UP: marks[0].seconds, FIRST_STEP: marks[1].seconds - marks[0].seconds}
    return {row: {STEP: 1000 * each, RATE: batch_size / each, **beginning, MEMORY: peak_megabytes()}}


def passes(row: str, flags: list[str], length: int, count: int) -> Rows:
    marks, _ = _train([*flags, f"--set=train.log_every={length}"], length * count, length)
    first = next(mark for mark in marks if mark.step == length)
    later = (marks[-1].seconds - first.seconds) / (count - 1)
    return {row: {"later passes (s)": later, "first pass (s)": first.seconds - marks[0].seconds}}


def memory_over_time(row: str, flags: list[str], early: int, late: int) -> Rows:
    marks, _ = _train(flags, late, early)
    at = {mark.step: mark.resident_megabytes for mark in marks}
    return {row: {f"MB at step {late}": at[late], f"MB at step {early}": at[early]}}


def _train(flags: list[str], last_step: int, pause_at: int) -> tuple[list[Mark], int]:
    """Marks for the moment that the loop is entered and for the end of each call, one of which is at `pause_at`."""
    runtime.load_tensorflow(find_tpu("--use_tpu" in flags, None, []))
    from trainer.running.supervisor import Supervisor

    marks: list[Mark] = []
    batch_sizes = []
    supervisor: Any = Supervisor
    in_charge, after_call, next_count = supervisor.in_charge, supervisor.after_call, supervisor.next_count

    def entering(self: Any) -> Any:
        marks.append(Mark(0, seconds_since_start(), _resident_megabytes()))
        batch_sizes.append(self._recipe.batch_size)
        return in_charge(self)

    def marking(self: Any, report: Any, read_state: Any) -> None:
        marks.append(Mark(report.step, offset + time.perf_counter(), _resident_megabytes()))
        after_call(self, report, read_state)

    offset = seconds_since_start() - time.perf_counter()
    supervisor.in_charge, supervisor.after_call = entering, marking
    supervisor.next_count = lambda self: min(next_count(self), pause_at - self.step if self.step < pause_at else 2**31)
    # Evaluations and checkpoints are the user's choice, and the peers do neither. The last step is saved, untimed.
    rare = ["train.evaluate_every=0", f"train.checkpoint_every={last_step}", f"schedule.total_steps={last_step}"]
    with tempfile.TemporaryDirectory() as scratch:
        if code := task.main([*flags, "--mode=train", f"--model_dir={scratch}", *(f"--set={text}" for text in rare)]):
            raise SystemExit(code)
    return marks, batch_sizes[0]


def _resident_megabytes() -> float:
    statistics = Path("/proc/self/statm")
    if not statistics.exists():
        return peak_megabytes()
    return int(statistics.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
