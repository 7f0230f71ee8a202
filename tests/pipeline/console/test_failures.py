"""What reaches the terminal when something goes wrong."""

import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError, flag
from pipeline.console import command, messages, processes
from tests.support.commands import CHECKOUT, call, finish, start

LOADING = """
import os
from pipeline.console.command import hidden_stderr
with hidden_stderr():
    os.write(2, b"last words\\n")
    {}
"""


def outcome(action, capsys, values=None):
    code = command.run_command(lambda *_: action(), values or command.base_flags(), [], usage="")
    return code, "".join(capsys.readouterr())


def fail(error):
    raise error


@pytest.mark.parametrize(("ending", "is_shown"), [("os.abort()", True), ("import absent", True), ("pass", False)])
def test_what_a_library_prints_while_it_loads_is_shown_only_if_it_fails(ending, is_shown):
    Path("loading.py").write_text(LOADING.format(ending))
    assert ("last words" in finish(start("loading")).text) == is_shown


def test_a_crashed_child_is_reported_by_its_signal_and_last_output():
    Path("crash.py").write_text("import os\nos.write(2, b'first\\n' * 99 + b'bad \\x1b[2Jpointer\\n')\nos.abort()")
    with pytest.raises(processes.ChildFailedError, match=r"(?s)killed by SIGABRT.*bad \\u001b\[2Jpointer") as caught:
        processes.run_module("crash", [])
    assert caught.value.exit_code == 134
    assert str(caught.value).count("first") < processes.LAST_LINES
    assert processes.failure_of(["-m", "crash"]).startswith("SIGABRT (bad ")


def test_control_characters_are_escaped_in_every_message(capsys):
    name = "a\x1b]0;title\x07\x9b\r\u202e"

    def speak():
        command.log.warning("%s", name)
        raise InputError(f"{name}\n  next")

    shown = r"a\u001b]0;title\u0007\u009b\u000d\u202e"
    assert outcome(speak, capsys) == (2, f"Warning: {shown}\nError: {shown}\n  next\n")
    assert "\x1b" not in call("pipeline.prepare", f"--source=no{name}").text


@given(st.text())
def test_escaping_keeps_printable_text_and_leaves_no_control(text):
    escaped = messages.harmless(text)
    assert escaped == text or not text.isprintable()
    assert not any(ord(letter) < 32 or 127 <= ord(letter) < 160 for letter in escaped if letter not in "\n\t")


def test_a_library_s_own_error_for_a_full_disk_is_explained(capsys):
    error = RuntimeError(f"{tempfile.gettempdir()}/tmpabcd1234/variables; No space left on device")
    code, text = outcome(lambda: fail(error), capsys)
    assert (code, "is full" in text, "TMPDIR" in text) == (2, True, True)
    with pytest.raises(RuntimeError):
        outcome(lambda: fail(RuntimeError("a fault of ours")), capsys)


@pytest.mark.full
def test_a_full_temporary_folder_is_named(tmp_path):
    (tmp_path / "small").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24k none small && exec "$@"', "sh"]
    if subprocess.run(["sh", "-c", '"$@"', "sh", *mounted, "true"], capture_output=True).returncode:
        pytest.skip("this machine lets no test mount a small disk")
    words = ["env", f"TMPDIR={tmp_path}/small", f"PYTHONPATH={CHECKOUT}", sys.executable, "-m", "shardline", "run"]
    words += ["--config=times_table", "--train_steps=2", "--engine=strategy", "--set=runtime.xla=false"]
    process = subprocess.Popen([*mounted, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    finish(process).refused(f"temporary folder {tmp_path}/small", "TMPDIR")


def test_under_a_root_a_cure_names_that_flag(capsys):
    from pipeline.run import define_flags

    def refuse():
        raise InputError(f"Choose another {flag('model_dir')}.")

    assert outcome(refuse, capsys, define_flags()) == (2, "Error: Choose another --root.\n")
    assert outcome(refuse, capsys) == (2, "Error: Choose another --model_dir.\n")


def test_a_command_runs_off_the_main_thread(capsys):
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.append(outcome(lambda: None, capsys)))
    thread.start()
    thread.join()
    assert outcomes == [(0, "")]


CHILD = """
import os, sys
from pipeline.console import events
print(os.getpid(), "tensorflow" in sys.modules, *sys.argv[1:])
events.nearly_done()
if "fail" in sys.argv:
    events.emit(text="", failure="It failed.")
    sys.exit(3)
"""


@pytest.mark.slow
def test_a_spare_becomes_one_child_with_tensorflow_loaded_and_a_dead_one_is_replaced(capfd, monkeypatch):
    monkeypatch.setattr(processes, "is_verbose", lambda: False)
    Path("child.py").write_text(CHILD)
    with processes.with_spare():
        first = processes._spares[0].process.pid
        with pytest.raises(processes.ChildFailedError) as caught:
            processes.run_module("child", ["fail"])
        assert (caught.value.exit_code, caught.value.said) == (3, "It failed.")
        assert capfd.readouterr().out == f"{first} True fail\n"
    with processes.with_spare():
        processes._spares[0].process.kill()
        processes._spares[0].process.wait()
        processes.run_module("child", ["again"])
        assert capfd.readouterr().out.endswith(" False again\n")
    with processes.with_spare():
        unused = processes._spares[0].process
    assert unused.returncode is not None
