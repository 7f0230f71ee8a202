import threading
import time

import pytest

from pipeline.console.background import repeating
from tests.support.commands import wait_until


def test_an_action_repeats_and_has_ended_once_its_block_fails():
    threads, finished = [], []

    def action():
        threads.append(threading.current_thread())
        time.sleep(0.02)
        finished.append(True)

    with pytest.raises(KeyError), repeating(action, 0.001):
        wait_until(lambda: len(threads) > 1)
        raise KeyError
    assert len(finished) == len(threads)
    assert not threads[0].is_alive()
