import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from configs.errors import InputError
from configs.sections.evaluate import Evaluate
from pipeline.artifacts import backbone_hub, pretrained
from pipeline.files import storage
from tests.support import backbones
from tests.support.commands import CHECKOUT, free_port, snapshot


@pytest.fixture(autouse=True)
def no_earlier_run(monkeypatch):
    monkeypatch.setattr(pretrained, "_run_copies", {})


def config_with(backbone, kid_backbone=None):
    evaluate = Evaluate(kid=True, kid_backbone=kid_backbone) if kid_backbone else Evaluate()
    return types.SimpleNamespace(model=types.SimpleNamespace(backbone=backbone), evaluate=evaluate)


def test_the_digest_follows_the_weights_and_settings_and_not_their_place():
    digest = pretrained.find(backbones.dinov2("first")).digest
    Path(backbones.dinov2("moved/é 1"), "README.md").write_text("unrelated")
    assert pretrained.find("moved/é 1/").digest == digest
    Path(backbones.dinov2("scaled"), "preprocessor_config.json").write_text('{"image_mean": [0, 0, 0]}')
    others = ["scaled", backbones.dinov2("other", seed=1), backbones.dinov2("shards", shards=2)]
    assert len({digest, *(pretrained.find(other).digest for other in others)}) == 4


def test_a_run_keeps_the_backbone_that_scores_it_apart_and_never_scores_with_the_one_it_trains_on():
    config = config_with(backbones.resnet("trains"), backbones.dinov2("scores"))
    digest = pretrained.for_scoring(config).digest
    assert pretrained.keep(config, "run").folder == os.path.abspath("run/backbone")
    shutil.move("scores", "moved")
    pretrained.for_run(config, "run")
    kept = pretrained.for_scoring(config)
    assert (kept.folder, kept.digest) == (os.path.abspath("run/kid_backbone"), digest)
    with pytest.raises(InputError, match="features that it trains on"):
        pretrained.for_scoring(config_with("moved", "scores"))
    with pytest.raises(InputError, match=r"Set evaluate\.kid_backbone"):
        pretrained.for_scoring(config_with(None, "absent"))


def test_a_large_file_is_read_once_until_it_changes(monkeypatch):
    monkeypatch.setattr("pipeline.files.checksums.SETTLING_NANOSECONDS", 0)
    read, file_digest = [], storage.file_digest
    monkeypatch.setattr(
        storage, "file_digest", lambda path, how: read.append(Path(path).name) or file_digest(path, how)
    )
    digest, weights = pretrained.find(backbones.dinov2("weights")).digest, Path("weights/model.safetensors")
    assert pretrained.find("weights").digest == digest and read.count(weights.name) == 1
    status = weights.stat()
    weights.write_bytes(Path(backbones.dinov2("other", seed=1), weights.name).read_bytes())
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert pretrained.find("weights").digest == pretrained.find("other").digest


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", lambda old: old[:20], "not a JSON object"),
        ("config.json", lambda old: old.replace(b"dinov2", b"vit"), "of the kind 'vit'"),
        ("model-00002-of-00002.safetensors", None, "lacks 'model-00002"),
        ("model-00002-of-00002.safetensors", lambda old: old[:-1], "cut short"),
        ("model-00002-of-00002.safetensors", lambda old: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors.index.json", None, "2 safetensors files and no"),
        ("model.safetensors.index.json", lambda old: b"{}", "lists no weights"),
        ("model.safetensors.index.json", lambda old: old.replace(b'"model-', b'"../model-'), "Copy every shard"),
    ],
)
def test_a_broken_folder_is_refused(file, change, message):
    path = Path(backbones.dinov2("weights", shards=2), file)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        pretrained.find("weights")


@pytest.mark.parametrize("name", ["resnet18", "./absent", "/absent/too", "a/b/c", "", "weights/model.safetensors"])
def test_what_can_be_no_hub_name_is_refused_without_asking_the_hub(name, monkeypatch):
    backbones.resnet("weights")
    monkeypatch.delattr(backbone_hub, "snapshot")
    with pytest.raises(InputError, match="neither a folder nor"):
        pretrained.find(name)


def test_a_model_with_no_backbone_keeps_nothing():
    for config in (config_with(None), types.SimpleNamespace(model=object(), evaluate=Evaluate())):
        assert {use(config, "run") for use in (pretrained.keep, pretrained.for_run, pretrained.digest_for)} == {None}
    assert not Path("run").exists()


def test_a_run_holds_on_to_its_copy_when_the_original_changes_or_goes():
    config = config_with(backbones.dinov2("weights", shards=2))
    digest = pretrained.keep(config, "run").digest
    for path in Path(backbones.dinov2("other", shards=2, seed=1)).iterdir():
        Path("weights", path.name).write_bytes(path.read_bytes())
    assert pretrained.digest_for(config) != digest == pretrained.digest_for(config, "run")
    assert pretrained.for_run(config, "another_run").digest == pretrained.find("weights").digest != digest
    shutil.rmtree("weights")
    for use in (pretrained.for_run, pretrained.keep):
        assert use(config, "run").digest == digest
        assert pretrained.find("weights").folder == os.path.abspath("run/backbone")


def test_a_run_with_checkpoints_takes_the_same_weights_under_a_new_name_but_no_others():
    pretrained.keep(config_with(backbones.resnet("weights")), "run")
    Path("run/model.ckpt-5.json").touch()
    assert pretrained.keep(config_with(backbones.resnet("moved")), "run").name == "moved"
    before = snapshot("run")
    with pytest.raises(InputError, match="has other weights"):
        pretrained.keep(config_with(backbones.resnet("other", seed=1)), "run")
    assert snapshot("run") == before


def test_an_interrupted_copy_is_made_again_and_a_damaged_one_is_refused():
    config, copy = config_with(backbones.resnet("weights")), Path("run/backbone/model.safetensors")
    digest = pretrained.keep(config, "run").digest
    Path("run/backbone/manifest.json").unlink()
    copy.write_bytes(b"half")
    assert pretrained.keep(config, "run").digest == digest
    for corruption in (lambda: copy.write_bytes(copy.read_bytes()[:-4] + bytes(4)), copy.unlink):
        corruption()
        with pytest.raises(InputError, match="no longer holds the weights"):
            pretrained.for_run(config, "run")


def test_buckets_hold_both_the_original_and_the_copy(cloud):
    digest = pretrained.find(backbones.dinov2("weights", shards=2)).digest
    for path in Path("weights").iterdir():
        storage.copy_in(str(path), cloud.url(f"weights/{path.name}"))
    config = config_with(cloud.url("weights/"))
    assert pretrained.keep(config, cloud.url("run")).digest == pretrained.keep(config, "run").digest == digest
    assert Path("run/backbone/model-00001-of-00002.safetensors").stat().st_nlink == 2
    storage.remove_tree(cloud.url("weights"))
    shutil.rmtree(os.environ["SHARDLINE_CACHE"])
    assert pretrained.for_run(config, cloud.url("run")).digest == digest
    with pytest.raises(InputError, match="has no config"):
        pretrained.digest_for(config)


class Hub(BaseHTTPRequestHandler):
    """As much of the Hugging Face Hub as a download takes, from the folders under hub/."""

    def do_GET(self):
        self.server.asked.append(self.path)
        path = self.path.partition("?")[0].removeprefix("/api/models").strip("/")
        name, _, file = re.sub("/revision/.*", "", re.sub("/resolve/[^/]+/", "/resolve/", path)).partition("/resolve/")
        place = Path("hub", name, file)
        if place.is_dir():
            body = json.dumps({"id": name, "siblings": [{"rfilename": p.name} for p in place.iterdir()]}).encode()
        else:
            body = place.read_bytes() if place.is_file() else b""
        self.send_response(200 if body else 404)
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": "a" * 40, "Content-Length": len(body)}
        headers |= (
            {} if body else {"X-Error-Code": "EntryNotFound" if place.parent.is_dir() and file else "RepoNotFound"}
        )
        for header, value in headers.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


FIND = """
import sys
from configs.errors import InputError
from pipeline.artifacts import pretrained
for name in sys.argv[1:]:
    try:
        print(pretrained.find(name).digest)
    except InputError as error:
        print(error)
assert "tensorflow" not in sys.modules
"""


def found_at(port, *names):
    """In a new process, because the hub's client reads its address when it is imported."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": "home", "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment["PYTHONPATH"] = str(CHECKOUT)
    return subprocess.check_output([sys.executable, "-c", FIND, *names], env=environment, text=True).splitlines()


def test_the_hub_is_asked_once_and_without_it_the_error_says_how_to_supply_a_folder():
    digest = pretrained.find(backbones.dinov2("hub/some/dino", shards=2)).digest
    Path(backbones.dinov2("hub/some/vit"), "config.json").write_text('{"model_type": "vit"}')
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        first, again, wrong, other = found_at(server.server_port, "some/dino", "some/dino", "some/typo", "some/vit")
        server.shutdown()
    assert first == again == digest and server.asked.count("/api/models/some/dino") == 1
    assert "Check the name" in wrong and "HF_TOKEN" in wrong and "of the kind 'vit'" in other
    assert not [path for path in server.asked if "vit" in path and "safetensors" in path]
    cached, absent = found_at(free_port(), "some/dino", "some/resnet")
    assert cached == digest and "--set=model.backbone=DIR" in absent


def test_a_partly_filled_cache_is_completed_and_a_revision_is_honoured():
    folder = Path(backbones.dinov2("hub/some/dino"))
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3]}')
    pinned = f"some/dino@{'a' * 40}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert found_at(server.server_port, pinned) == [pretrained.find(str(folder)).digest]
        assert not [path for path in server.asked if "main" in path]
        next(Path("home").rglob("snapshots/*/preprocessor_config.json")).unlink()
        assert "did not supply it" in found_at(free_port(), pinned)[0]
        assert found_at(server.server_port, pinned) == [pretrained.find(str(folder)).digest]
        server.shutdown()
