import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.addresses import without_secrets
from pipeline.sources import download
from tests.support.commands import REAL_DATA, call, free_port, needs_real_data, run_here, snapshot
from tests.support.pictures import PAIRS, examples, pair, prepare, write

LAUNCH = ["batch", "--project=p", "--region=us-central1", "--bucket=test-bucket", "--dry_run"]
CONTENT = bytes(range(256)) * 2000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.resumes else 0
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: self.server.cuts.pop() if self.server.cuts else None])

    def log_message(self, *arguments):
        """Quiet."""


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.cuts, server.resumes = {"file": CONTENT}, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("SHARDLINE_MIRROR", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("resumes", "starts"), [(True, [0, 2**17]), (False, [0, 0])])
def test_a_cut_download_goes_on_and_is_then_cached(server, resumes, starts):
    server.cuts, server.resumes = [2**17], resumes
    wanted = download.Download(f"{server.url}/file", hashlib.sha256(CONTENT).hexdigest())
    for _ in range(2):
        assert Path(download.fetch(wanted, 1e9)).read_bytes() == CONTENT
    assert server.starts == starts


def test_a_url_is_a_source(server):
    write("source", {f"train/{n}.png": pair(n) for n in range(3)})
    server.files["my%20pairs.zip"] = Path(shutil.make_archive("packed", "zip", "source")).read_bytes()
    prepare(f"{server.url}/my%20pairs.zip", "--set=data.val_fraction=0").succeeded()
    assert sorted(examples("train")) == ["0", "1", "2"]
    prepare(f"{server.url}/absent.zip").refused("HTTP 404", "--source=PATH")
    prepare(f"{server.url}/file", "--set=limits.max_unpacked_gigabytes=1e-5").refused("limits.max_unpacked_gigabytes")


def test_a_public_dataset_is_checked(server):
    server.files["cifar-10-binary.tar.gz"] = CONTENT
    call("pipeline.prepare", "--config=cifar10_cnn").refused("SHA-256", "--source=PATH")
    write("facades", {"train/1.png": pair(1)})
    server.files["facades.tar.gz"] = Path(shutil.make_archive("packed", "gztar", ".", "facades")).read_bytes()
    call("pipeline.prepare", "--config=facades").refused("{'train': 1}", "'test': 106")


def test_offline_the_message_says_how_to_pass_a_source(monkeypatch):
    monkeypatch.setenv("SHARDLINE_MIRROR", f"http://127.0.0.1:{free_port()}")
    call("pipeline.prepare", "--config=mnist_autoencoder").refused("no connection", "--source=PATH")


@pytest.mark.full
@needs_real_data
def test_the_real_mnist_and_facades_download_themselves(server):
    server.files = {path.name: path.read_bytes() for path in REAL_DATA.glob("mnist/*.gz")}
    assert len(download.fetch_public("builtin:mnist", 1e9)) == 4
    server.files["facades.tar.gz"] = Path(shutil.make_archive("packed", "gztar", REAL_DATA, "facades")).read_bytes()
    assert "400 train, 100 val, 106 test" in call("pipeline.prepare", "--config=facades_small").succeeded().text


@pytest.mark.slow
def test_a_signed_urls_secrets_are_neither_stored_nor_printed(server, monkeypatch):
    run_here(monkeypatch)
    write("source", {f"{n}.png": pair(n) for n in range(6)})
    server.files["pairs.zip?sig=HUSH&a=b"] = Path(shutil.make_archive("packed", "zip", "source")).read_bytes()
    url = server.url.replace("//", "//me:HUSH@") + "/pairs.zip?sig=HUSH&a=b"
    small = [*PAIRS, "--set=model.width=2", "--set=schedule.total_steps=2", "--set=gate.beat_baseline=false"]
    outcomes = [
        call("pipeline.run", *small, f"--source={url}", "--root=root", "--engine=strategy"),
        call("trainer.predict", "--model=root", f"--input={url}", "--output_dir=out"),
        call("deploy.launcher.__main__", *LAUNCH, "--", *small, f"--set=data.source={url}"),
        call("pipeline.runs", "--root=root"),
        call("pipeline.run", *small, f"--source={url}c", "--root=root"),
    ]
    assert [outcome.code for outcome in outcomes] == [0, 0, 0, 0, 2]
    assert not [outcome.text for outcome in outcomes if "HUSH" in outcome.text]
    assert not [name for name, content in snapshot(".").items() if b"HUSH" in content or "HUSH" in name]
    assert f"{server.url}/pairs.zip" in Path("root/serving/1/assets.extra/model_card.md").read_text()


@given(
    st.from_regex(r"[\w%&=+/:~-]+", fullmatch=True), st.sampled_from(["{}", "'{}'", "Could not get {}.", "({}), then"])
)
def test_only_the_secrets_leave_a_text(secret, text):
    plain = "https://example.test:8/a b/c.zip".replace(" ", "%20")
    signed = plain.replace("//", f"//{secret.replace('/', '')}@") + f"?{secret}#{secret}"
    assert without_secrets(text.format(signed)) == text.format(plain)
