"""Only a whole export is pushed, and a server is only told of whole versions."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from configs.errors import InputError
from pipeline.artifacts import exports, places
from pipeline.release.registry import Registry
from tests.pipeline.release.roots import EXPORTS, INSPECTS, forget_checksums, run, served
from tests.support.commands import call, snapshot

WEIGHTS = "variables/variables.data-00000-of-00001"


def truncate(path):
    Path(path).write_bytes(Path(path).read_bytes()[:40])


@pytest.mark.parametrize(("name", "has_checksums"), [(WEIGHTS, True), (WEIGHTS, False), (exports.DESCRIPTION, True)])
def test_an_export_damaged_behind_a_cached_gate_is_made_again(root, calls, name, has_checksums):
    export = next(root.glob("model/*/export/1"))
    shutil.rmtree(root / "serving")
    if not has_checksums:
        forget_checksums(export)
    truncate(export / name)
    assert "is corrupt" in run().succeeded().text
    assert len((root / "serving/1" / WEIGHTS).read_bytes()) > 40
    assert exports.corruption(str(root / "serving/1")) is None
    assert calls.count(EXPORTS) == 1
    assert has_checksums or calls == [INSPECTS, EXPORTS, INSPECTS]


def test_an_export_that_changes_after_the_gate_is_not_pushed(root):
    export = str(next(root.glob("model/*/export/1")))
    forget_checksums(export)
    gated = exports.content_digest(export)
    truncate(f"{export}/{WEIGHTS}")
    with pytest.raises(InputError, match="not what was checked"):
        Registry(str(root)).push(export, {}, content=gated)
    assert len(served()) == 1


def test_a_damaged_served_version_is_pushed_again_and_never_rolled_back_to(root):
    truncate(root / "serving/1" / WEIGHTS)
    assert "served as version 2" in run().succeeded().text
    call("pipeline.versions", "--root=root", "--rollback_to=1").refused("Version 1 is corrupt", WEIGHTS)
    assert len(served()) == 2


@pytest.mark.slow
def test_a_version_with_no_checksums_is_loaded_before_it_is_served_again(root):
    forget_checksums(root / "serving/1")
    shutil.copytree(root / "serving/1", root / "serving/2")
    call("pipeline.versions", "--root=root", "--rollback_to=1").succeeded()
    truncate(root / "serving/1" / WEIGHTS)
    call("pipeline.versions", "--root=root", "--rollback_to=1").refused("Version 1 is corrupt: it does not load")


def test_a_mount_that_cannot_rename_a_folder_gets_the_graph_last(root, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "no")

    monkeypatch.setattr(os, "rename", refuse)
    monkeypatch.setattr(os, "chmod", refuse)
    (root / "serving/2").mkdir()
    (root / "serving/2/half").touch()
    registry = Registry(str(root))
    registry.write_server_config()
    assert "versions: 1 " in (root / "serving.config").read_text()
    exports.publish(str(root / "serving/1"), registry.folder, staging_parent=str(root))
    assert sorted(os.listdir(registry.folder)) == ["1", "3"]
    assert snapshot(root / "serving/3") == snapshot(root / "serving/1")


def test_tensorflow_serving_reads_the_server_config(root):
    config = pytest.importorskip("tensorflow_serving.config.model_server_config_pb2")
    from google.protobuf import text_format

    run().succeeded()
    (model,) = text_format.Parse(
        (root / "serving.config").read_text(), config.ModelServerConfig()
    ).model_config_list.config
    assert (model.base_path, list(model.model_version_policy.specific.versions)) == (str(root / "serving"), [1])


def test_a_root_a_run_and_a_folder_of_versions_each_stand_for_an_export(root):
    (model_dir,) = (root / "model").iterdir()
    for path in ("root", "root/serving", "root/serving/1"):
        assert places.find_export(path) == str(root / "serving/1")
    assert places.find_export(str(model_dir)) == str(model_dir / "export/1")
    shutil.rmtree(root / "serving")
    with pytest.raises(InputError, match="none has passed the gate"):
        places.find_export("root")


def test_the_server_config_of_a_copied_root_names_the_copy_after_any_command_on_it(root):
    for command in ("versions", "runs", "clean"):
        copy = shutil.copytree(root, root.with_name(command))
        call(f"pipeline.{command}", f"--root={copy}").succeeded()
        assert f'"{copy}/serving"' in (copy / "serving.config").read_text()
