"""The preview server, the requests that an export carries, and prediction at full resolution."""

import base64
import contextlib
import io
import json
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline.artifacts import exports
from pipeline.formats import records
from tests.support.commands import call, finish, needs_estimator, start, task
from tests.support.pictures import encoded, picture, write
from trainer.exporting.sample_requests import WARM_UP
from trainer.serving import protocol
from trainer.serving.app import MAX_BODY_BYTES, create_app
from trainer.serving.watcher import Watcher

pytestmark = pytest.mark.xdist_group("pix2pix")
PREDICT = "/v1/models/default:predict"


@pytest.fixture(scope="module")
def watcher(tiny):
    return Watcher(str(tiny.exported("pix2pix") / "export"))


@pytest.fixture
def client(watcher):
    return create_app(watcher).test_client()


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def test_status_and_metadata(client):
    for prefix in ("/v1/models/default", "/v1/models/default/versions/1"):
        (status,) = client.get(prefix).json["model_version_status"]
        assert (status["version"], status["state"], status["status"]["error_code"]) == ("1", "AVAILABLE", "OK")
        signatures = client.get(f"{prefix}/metadata").json["metadata"]["signature_def"]["signature_def"]
        assert signatures["serving_default"]["inputs"]["image"]["dtype"] == "DT_UINT8"
    for path in ("/v1/models/other", "/v1/models/default/versions/2", "/v2"):
        assert (client.get(path).status_code, list(client.get(path).json)) == (404, ["error"])


def test_rows_columns_and_b64_give_the_models_answer(client, watcher):
    batch = np.stack([picture(0), picture(1)])
    expected = watcher.model.export.serve(batch)["output"]
    forms = {
        "instances": [batch.tolist(), [{"image": row} for row in batch.tolist()]],
        "inputs": [batch.tolist(), {"image": batch.tolist()}],
    }
    for key, answer in (("instances", "predictions"), ("inputs", "outputs")):
        for value in forms[key]:
            assert client.post(PREDICT, json={key: value}).json == {answer: expected.tolist()}
    body = {"signature_name": "encoded", "instances": [b64(encoded(picture(0)))]}
    (png,) = client.post("/v1/models/default/versions/1:predict", json=body).json["predictions"]
    np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(base64.b64decode(png["b64"])))), expected[0], atol=1)


def files(*contents):
    return {"signature_name": "encoded", "instances": [b64(content) for content in contents]}


@pytest.mark.parametrize(
    ("body", "status", "phrase"),
    [
        (b"{", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        ({"instances": [], "inputs": []}, 400, "either"),
        ({"instances": []}, 400, "no empty side"),
        ({"instances": [[1]], "signature_name": "x"}, 400, "encoded, full_resolution, serving_default"),
        ({"instances": [{"picture": 1}]}, 400, "exactly these inputs: image"),
        ({"instances": [[[[1, 2]]]]}, 400, "[any, any, any, 3]"),
        ({"instances": [[[[1, 2, 3]], [[1, 2]]]]}, 400, "[any, any, any, 3]"),
        ({"instances": [[[[1, 2, 256]]]]}, 400, "from 0 to 255"),
        ({"instances": [[[[1, 2, 0.5]]]]}, 400, "whole numbers"),
        ({"signature_name": "encoded", "instances": [{"b64": "!"}]}, 400, "base64"),
        (files(b"text"), 400, "not a PNG or JPEG"),
        (files(encoded(picture(0))[:100]), 400, "PNG"),
        (files(encoded(Image.new("1", (8100, 8100)))), 413, "65 megapixels"),
        (files(encoded(Image.new("1", (1, 20_001)))), 413, "a side of 20001"),
        (b'{"instances": [' + b"[]," * 4_400_000, 413, "too many lists"),
        ({"instances": [[[[1.0, 0.0, 1.0]]]]}, 400, "multiply by 255"),
        ({"instances": [[[[1, 2, 3]]]] * 5000}, 413, "at most 4096"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "32 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_4xx_that_names_the_cause(client, body, status, phrase):
    answer = client.post(PREDICT, data=body if isinstance(body, bytes) else json.dumps(body))
    assert answer.status_code == status
    assert phrase in answer.json["error"]


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["b64", "x"]), inner),
)


@given(ANY_JSON, st.sampled_from(["instances", "inputs"]), st.sampled_from([np.uint8, np.float32, object]))
def test_any_json_is_parsed_or_refused(value, form, dtype):
    with contextlib.suppress(protocol.RequestError):
        specs = {"serving_default": {"x": protocol.Spec(np.dtype(dtype), (None,))}}
        assert protocol.parse(json.dumps({form: value}).encode(), specs).arguments["x"].dtype == dtype


@needs_estimator
def test_the_warm_up_file_is_what_tensorflow_serving_reads(watcher):
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    export = watcher.model.export
    found = [
        PredictionLog.FromString(r).predict_log.request
        for r in records.unframe(Path(export.folder, WARM_UP).read_bytes())
    ]
    assert sorted(request.model_spec.signature_name for request in found) == sorted(export.saved_model.signatures)
    for request in found:
        assert export.call(
            request.model_spec.signature_name, {n: tf.make_ndarray(t) for n, t in request.inputs.items()}
        )


@contextlib.contextmanager
def serving(folder):
    process = start("trainer.serve", f"--export_dir={folder}", "--port=0")
    try:
        yield re.fullmatch(r"Serving version 1 at (http://127.0.0.1:\d+)/\n", process.stdout.readline())[1]
    finally:
        process.send_signal(signal.SIGTERM)
    finish(process).succeeded()


@pytest.mark.slow
def test_a_new_version_is_picked_up_with_no_request_dropped(tiny):
    first = tiny.exported("pix2pix") / "export/1"
    exports.publish(str(first), "serving", staging_parent=".")
    sample, versions = (first / exports.SAMPLE_REQUEST).read_bytes(), ["1"]
    with serving("serving") as url, ThreadPoolExecutor(2) as pool:

        def ask_until_swapped():
            codes = set()
            while versions[-1] == "1" and len(versions) < 50_000:
                codes.add(requests.post(url + PREDICT, sample).status_code)
                versions.append(requests.get(f"{url}/v1/models/default").json()["model_version_status"][0]["version"])
            return codes

        askers = [pool.submit(ask_until_swapped) for _ in range(2)]
        exports.publish(str(first), "serving", staging_parent=".")
        assert [asker.result() for asker in askers] == [{200}, {200}]
        assert "2" in versions
        call("trainer.serve", f"--port={url.rpartition(':')[2]}").refused("another --port")


def test_a_broken_new_version_leaves_the_old_one_serving(tiny):
    for number in "12":
        shutil.copytree(tiny.exported("pix2pix") / "export/1", f"serving/{number}")
        if number == "1":
            watcher = Watcher(str(Path("serving").absolute()))
    Path("serving/2/saved_model.pb").write_bytes(b"broken")
    watcher.poll()
    assert watcher.model.version == "1"
    call("trainer.serve", "--export_dir=absent", "--port=0").refused("holds no exported model")


def test_full_resolution_pads_in_place_of_resizing_and_reads_files_as_prepare_does(tiny, watcher):
    turned = Image.fromarray(np.rot90(picture(0, 45, 70)))
    turned.getexif()[0x0112] = 6
    write(
        "in",
        {
            "plain.png": picture(0, 45, 70),
            "turned.png": encoded(turned, exif=turned.getexif()),
            "dot.png": picture(0, 1, 1),
        },
    )
    flags = [f"--model_dir={tiny.exported('pix2pix')}", "--mode=predict", "--input=in", "--full_resolution"]
    write("in", {"huge.png": encoded(Image.new("1", (2049, 2048))), "strip.png": picture(0, 2, 33_000)})
    task(*flags, "--output_dir=out", "--set=limits.max_megapixels=4").refused("Predicted 4 of 5", "huge.png")
    assert Image.open("out/strip.png").size == (33_000, 2)  # In tiles.
    padded = np.pad(picture(0, 45, 70), ((0, 3), (0, 2), (0, 0)), "symmetric")
    expected = watcher.model.export.call("full_resolution", {"image": padded[None]})["output"][0, :45, :70]
    for name in ("plain", "turned"):
        np.testing.assert_array_equal(Image.open(f"out/{name}.png"), expected)
    assert Image.open("out/dot.png").size == (1, 1)
    client = create_app(watcher).test_client()
    shown = dict(client.post("/preview?full_resolution", data=Path("in/turned.png").read_bytes()).json["pictures"])
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(shown["output"].split(",")[1]))), expected)
    assert client.post("/preview?full_resolution", data=encoded(Image.new("1", (2049, 2048)))).status_code == 413
