import importlib.resources
import json
import subprocess
import sys
from pathlib import Path

import pytest

from configs.errors import InputError
from pipeline.machines import tpus
from tests.support import google_apis
from tests.support.commands import PATIENCE_SECONDS

NODE = "/v1/projects/my-project/locations/us-central1-b/nodes/mine"
# The token is given, since the default credentials would ask Google for one.
RESOLVE = """
import sys, oauth2client.client, tensorflow as tf
token = oauth2client.client.AccessTokenCredentials("test", "test")
print(tf.distribute.cluster_resolver.TPUClusterResolver(sys.argv[1], credentials=token).master())
"""


class NamedTpu(google_apis.Handler):
    """All that TensorFlow's client asks for: where it is, the API's description, and the TPU."""

    def respond(self):
        packaged = importlib.resources.files("googleapiclient") / "discovery_cache/documents/tpu.v1.json"
        node = {"state": "READY", "health": "HEALTHY", "networkEndpoints": [{"ipAddress": "127.0.0.1", "port": 8471}]}
        content = {
            "/computeMetadata/v1/project/project-id": "my-project",
            "/computeMetadata/v1/instance/zone": "projects/1/zones/us-central1-b",
            "/discovery": json.dumps({**json.loads(packaged.read_text()), "rootUrl": f"{self.server.url}/"}),
            NODE: json.dumps(node),
        }[self.path.partition("?")[0]].encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = respond


@pytest.mark.slow
def test_the_installed_packages_let_tensorflow_find_a_tpu_by_name(monkeypatch):
    tpu = tpus.find_tpu(True, "mine", ["gs://bucket/run"])
    with google_apis.running_apis(NamedTpu) as server:
        monkeypatch.setenv("GCE_METADATA_HOST", server.url.removeprefix("http://"))
        monkeypatch.setenv("TPU_API_DISCOVERY_URL", f"{server.url}/discovery")
        printed = subprocess.check_output(
            [sys.executable, "-c", RESOLVE, tpu.address], text=True, timeout=PATIENCE_SECONDS
        )
    assert printed.strip() == "grpc://127.0.0.1:8471"


@pytest.mark.parametrize("module", ["googleapiclient", "oauth2client"])
def test_a_name_is_refused_where_its_client_is_absent(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="pip install google-api-python-client oauth2client"):
        tpus.find_tpu(True, "mine", ["gs://bucket/run"])


def test_tensorflow_tpu_is_not_started_without_a_chip(monkeypatch, tmp_path):
    Path("tensorflow_tpu-2.20.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tpus, "PCI_FOLDER", tmp_path / "absent")
    monkeypatch.setattr(tpus, "DEVICE_FOLDER", tmp_path)
    with pytest.raises(InputError, match="this machine has no TPU"):
        tpus.find_tpu(True, "local", [])
    Path("accel0").touch()  # A chip that is newer than our list.
    assert tpus.find_tpu(True, "local", []) == tpus.Tpu("local")
