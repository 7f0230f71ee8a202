"""Large and awkward requests get an answer or a refusal in bounded memory, and stalled clients block nobody."""

import base64
import contextlib
import io
import json
import re
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

from pipeline.formats import images
from pipeline.formats.samples import EXIF_ORIENTATION
from tests.support.commands import start
from tests.support.pictures import encoded, picture
from tests.support.plain_exports import BrightestChannel, ChannelLabels, Mirror, write_export
from trainer.serving import limits, live_model
from trainer.serving.connections import MAX_CONNECTIONS
from trainer.serving.live_model import LiveModel

PREDICT = "/v1/models/default:predict"
GIGABYTE = 10**9


def files(*contents):
    instances = [{"b64": base64.b64encode(content).decode()} for content in contents]
    return json.dumps({"signature_name": "encoded", "instances": instances}).encode()


def repeated(item, start=b'{"instances":[', end=b"]}", count=None):
    return start + b",".join([item] * (count or 33_000_000 // (len(item) + 1))) + end


def photo(width, height):
    return Image.fromarray(picture(0, 48, 64)).resize((width, height))


HEAVY = {
    "nested lists": (PREDICT, 413, lambda: repeated(b"[[[[0]]]]")),
    "lists and numbers up to the limit": (
        PREDICT,
        400,
        lambda: repeated(b"[257]", b'{"instances":[', b",1e1" * 1_900_000 + b"]}", 4_200_000),
    ),
    "2048x2048 pixels": (
        PREDICT,
        200,
        lambda: repeated(repeated(b"[9,9,9]", b"[", b"]", 2000), b'{"instances":[[', b"]]}", 2048),
    ),
    "one row of a million pixels": (PREDICT, 413, lambda: repeated(b"[9,9,9]", b'{"instances":[[[', b"]]]}", 10**6)),
    "2048x2048 PNG": (PREDICT, 200, lambda: files(encoded(photo(2048, 2048), compress_level=1))),
    "7000x7000 PNG": (PREDICT, 200, lambda: files(encoded(Image.new("RGBA", (7000, 7000), 99), compress_level=1))),
    "8160x6144 JPEG": (PREDICT, 200, lambda: files(encoded(photo(8160, 6144), "JPEG"))),
    "8160x6144 JPEG on the page": ("/preview", 200, lambda: encoded(photo(8160, 6144), "JPEG")),
    "16-bit RGBA on the page": ("/preview", 200, lambda: images.encode_quickly(np.ones((5600, 5600, 4), np.uint16))),
}


@contextlib.contextmanager
def server(folder):
    process = start("trainer.serve", f"--export_dir={folder}", "--port=0")
    try:
        yield process, re.search(r"http://127.0.0.1:\d+", process.stdout.readline())[0]
    finally:
        process.kill()
        process.communicate()


def memory(process, field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_request_takes_a_gigabyte_and_stalled_connections_block_nobody():
    with server(write_export("export", Mirror, size=256)) as (process, url), contextlib.ExitStack() as stalled:
        for _ in range(MAX_CONNECTIONS + 50):
            connection = stalled.enter_context(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))))
            connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nContent-Length: 99\r\n\r\n{{".encode())
        assert requests.get(f"{url}/v1/models/default", timeout=30).ok
        idle, cap = memory(process, "VmRSS"), memory(process, "VmData") + 2 * GIGABYTE
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
        for name, (path, status, body) in reversed(HEAVY.items()):  # Images first, since they leave memory behind.
            answer = requests.post(url + path, body(), timeout=300)
            assert answer.status_code == status, (name, answer.text[:200])
            assert memory(process, "VmHWM") - idle < GIGABYTE, name
        for name, (path, status, body) in HEAVY.items():
            with ThreadPoolExecutor(4) as pool:
                answers = pool.map(requests.post, [url + path] * 4, [body()] * 4 * (status == 200))
                assert all(answer.ok for answer in answers), name
            assert memory(process, "VmHWM") - idle < 1.25 * GIGABYTE, f"four of {name}"


@pytest.mark.parametrize(("model_class", "name"), [(Mirror, "output_bytes"), (BrightestChannel, None)])
def test_a_large_file_gets_the_graphs_own_answer(model_class, name, monkeypatch):
    model, turned = LiveModel(write_export("export", model_class, classes="rgb")), Image.Exif()
    turned[EXIF_ORIENTATION] = 6
    body = files(encoded(photo(90, 60), exif=turned), encoded(photo(8, 8)))

    def drawn():
        rows = (row[name] if name else row for row in json.loads(model.answer(body))["predictions"])
        return np.concatenate(
            [np.array(Image.open(io.BytesIO(base64.b64decode(row["b64"]))), int).ravel() for row in rows]
        )

    by_the_graph = drawn()
    monkeypatch.setattr(live_model, "MAX_NETWORK_PIXELS", 1000)
    monkeypatch.setattr(limits, "PIXELS_A_CALL", 1000)
    assert np.mean(np.abs(drawn() - by_the_graph) > (2 if name else 0)) < 0.02


def test_a_batch_in_parts_keeps_its_order_and_a_huge_answer_is_refused(monkeypatch):
    model = LiveModel(write_export("export", ChannelLabels, classes=list(map(str, range(1000)))))
    monkeypatch.setattr(limits, "PIXELS_A_CALL", 2 * 16 * 16)
    pixels = (np.eye(3, dtype=int)[[2, 0, 1, 1, 2], None, None] * 255).tolist()
    assert json.loads(model.answer(json.dumps({"inputs": pixels}).encode()))["outputs"]["class_name"] == list("20112")
    with pytest.raises(limits.RequestError, match="at most 1998"):
        model.answer(json.dumps({"inputs": pixels * 400}).encode())
