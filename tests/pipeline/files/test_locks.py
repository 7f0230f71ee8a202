import errno
import fcntl

import pytest

from configs.errors import InputError
from pipeline.files import locks


def without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_on_a_disk_the_second_job_is_refused():
    with locks.own_folder("run"), pytest.raises(InputError, match="Another job"), locks.own_folder("run"):
        pass


def test_with_no_locks_the_newer_job_takes_over(monkeypatch):
    without_locks(monkeypatch)
    with locks.own_folder("run") as check_older:
        check_older()
        with locks.own_folder("run") as check_newer:
            check_newer()
            with pytest.raises(locks.TakenOverError):
                check_older()
