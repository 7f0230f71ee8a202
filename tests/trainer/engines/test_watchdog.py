import time
from pathlib import Path

import pytest

from pipeline.artifacts.saved_run import checkpoint_steps
from tests.support.commands import ONE_ENGINE, run
from trainer.engines import watchdog

# Its fourth step never returns from TensorFlow, like a TPU's whose infeed has failed.
STALLING_MODEL = """
import itertools
import time
import numpy as np
import tensorflow as tf
from trainer.models.times_table import TimesTable

class Stalling(TimesTable):
    def build(self):
        self.settings = type("Settings", (), {"width": 4})
        return super().build()

    def losses(self, batch):
        steps = itertools.count(1)
        wait = lambda: time.sleep(1e6) if next(steps) > 3 else np.float32(0)
        nothing = tf.reshape(tf.numpy_function(wait, [], tf.float32), ())
        return {"loss": super().losses(batch)["loss"] + nothing}
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ONE_ENGINE)
def test_a_stalled_step_ends_the_process_with_a_message(tiny, engine):
    Path("stalling.py").write_text(STALLING_MODEL)
    flags = ["--set=model.name=stalling.py:Stalling", "--set=train={checkpoint_every: 2, stall_seconds: 20}"]
    outcome = run("trainer.task", *tiny.flags("times_table", "run", *flags, "--set=runtime.xla=false", engine=engine))
    outcome.refused("The device has stalled", "train.stall_seconds=20", "step 2 is kept", code=75)
    assert checkpoint_steps("run") == [2]


def test_only_unexpected_waiting_counts(monkeypatch, capsys):
    codes = []
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(watchdog.os, "_exit", codes.append)
    with watchdog.Watchdog(0, str):
        time.sleep(0.05)
    dog = watchdog.Watchdog(1, lambda: "All is kept.")
    with dog:
        with dog.paused():
            time.sleep(1.5)
        assert not codes
        dog.restart(expected_seconds=-1)
        while not codes:
            time.sleep(0.001)
    assert codes[0] == 75
    assert "All is kept." in capsys.readouterr().err
