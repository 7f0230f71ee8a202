import os
import types

import pytest

from pipeline.machines import allocator


@pytest.fixture
def options(monkeypatch):
    given = {}
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda _: types.SimpleNamespace(mallopt=given.__setitem__))
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", "2.36"))
    for name in [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_"))]:
        monkeypatch.delenv(name)
    return given


@pytest.mark.parametrize(("cores", "arenas"), [(1, 1), (2, 1), (96, 48)])
def test_arenas_grow_with_the_cores(options, monkeypatch, cores, arenas):
    monkeypatch.setattr(allocator, "usable_cores", lambda: cores)
    allocator.keep_freed_memory()
    assert options[-8] == arenas  # M_ARENA_MAX, in malloc.h.


@pytest.mark.parametrize("variable", [("MALLOC_ARENA_MAX", "4"), ("GLIBC_TUNABLES", "glibc.malloc.arena_max=4")])
def test_the_users_own_tuning_wins(options, monkeypatch, variable):
    monkeypatch.setenv(*variable)
    allocator.keep_freed_memory()
    assert not options
