import subprocess
import sys

import pytest
import tensorflow as tf

from tests.support.commands import CHECKOUT
from trainer.kernels import runtime

GUEST = """
import logging, os, signal, warnings
from trainer.kernels import runtime

def process():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return list(warnings.filters), list(logging.root.handlers), logging.root.level, handlers, os.fstat(2).st_ino

runtime.keep_freed_memory = None
before = process()
tf = runtime.load_tensorflow(as_guest=True)
assert process() == before
assert tf.get_logger().isEnabledFor(logging.WARNING)
assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ
tf.constant(1) + 1
assert runtime.load_tensorflow(as_guest=True) is tf
"""


@pytest.mark.slow
def test_a_guest_leaves_the_process_as_it_was(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    result = subprocess.run([sys.executable, "-c", GUEST], cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_memory_grows_on_each_gpu_unless_the_user_chose_or_tensorflow_has_started(monkeypatch):
    growth = {"started": None, "fresh": None, "chosen": False}

    def set_growth(gpu, enable):
        if gpu == "started":
            raise RuntimeError("Physical devices cannot be modified after being initialized")
        growth[gpu] = enable

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: list(growth))
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", growth.get)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", set_growth)
    runtime.load_tensorflow(as_guest=True)
    assert growth == {"started": None, "fresh": True, "chosen": False}
