"""A progress bar on a terminal, and plain lines elsewhere."""

import contextlib
import sys
from collections.abc import Iterator, Mapping

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pipeline.artifacts import metric_text
from pipeline.console import events
from pipeline.console.command import log


class Progress:
    def __init__(self, step: int, last_step: int, batch_size: int) -> None:
        self._first_step, self._last_step, self._batch_size = step, last_step, batch_size
        self._bar: tqdm | None = None

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        if not sys.stdout.isatty():
            yield
            return
        layout = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}"
        self._bar = tqdm(total=self._last_step, initial=self._first_step, file=sys.stdout, bar_format=layout)
        with self._bar, logging_redirect_tqdm([log]):
            yield

    def update(
        self,
        step: int,
        losses: Mapping[str, float],
        steps_per_second: float,
        *,
        is_logged: bool,
        end: int | None,
    ) -> None:
        """`end` is the step at which the run is likely to stop, if that is not its last."""
        left = tqdm.format_interval(((end or self._last_step) - step) / steps_per_second)
        speed = f"{steps_per_second * self._batch_size:,.1f} examples/s, {left} left"
        if self._bar is not None:
            # The time left comes first, since a narrow terminal cuts the end of the line.
            self._bar.set_postfix_str(f"{speed}, loss {next(iter(losses.values())):.4g}", refresh=False)
            self._bar.update(step - self._bar.n)
        elif is_logged:
            text = f"step {step}/{self._last_step}: {describe(losses)}; {speed}"
            events.emit(text=text, step=step, last_step=self._last_step)
            log.info("%s", text)


def describe(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {metric_text.show_fully(value)}" for name, value in values.items())
