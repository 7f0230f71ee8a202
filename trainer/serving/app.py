"""The routes: TensorFlow Serving's REST protocol, and a front page to try an image on."""

import ctypes
import json
import platform
import threading
import time
import traceback
from typing import Any
from urllib.parse import urlsplit

import flask
from werkzeug.exceptions import HTTPException

from pipeline.artifacts.exports import FULL_RESOLUTION
from pipeline.console.command import log, printable
from pipeline.formats.recognition import looks_like_image
from trainer.exporting.rest import MODEL_NAME
from trainer.serving import page
from trainer.serving.limits import MAX_BODY_BYTES, RequestError
from trainer.serving.live_model import LiveModel
from trainer.serving.preview import predict_file, preview
from trainer.serving.watcher import Watcher

HEAVY_SECONDS, MOST_FILES = 0.25, 24
LOOPBACK = {"127.0.0.1", "::1", "localhost"}


def create_app(watcher: Watcher) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    # One prediction at a time, since each may take a gigabyte and every core. The others' bodies wait on disk.
    turn = threading.Lock()

    def find(name: str, version: str | None) -> LiveModel:
        model = watcher.model
        if name != MODEL_NAME or version not in (None, model.version):
            raise RequestError(f"Servable not found. This server has {MODEL_NAME}, version {model.version}.", 404)
        return model

    def status(name: str, version: str | None = None) -> dict[str, Any]:
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return {"model_version_status": [{"version": find(name, version).version, **state}]}

    def metadata(name: str, version: str | None = None) -> dict[str, Any]:
        model = find(name, version)
        return {
            "model_spec": {"name": name, "signature_name": "", "version": model.version},
            "metadata": {"signature_def": {"signature_def": model.signature_definitions}},
        }

    def bodies() -> list[bytes]:
        """The files of a form, as `curl -F` sends them, or else the body."""
        if flask.request.mimetype != "multipart/form-data":
            return [flask.request.get_data(cache=False)]
        files = [file.read() for _, file in flask.request.files.items(multi=True)]
        if not 0 < len(files) <= MOST_FILES:
            raise RequestError(f"A form must hold 1 to {MOST_FILES} files, as with curl -F image=@photo.jpg.")
        return files

    @app.post("/predict")
    def predict(name: str = MODEL_NAME, version: str | None = None) -> flask.Response:
        with turn:
            model, contents, is_whole = find(name, version), bodies(), FULL_RESOLUTION in flask.request.args
            if (
                flask.request.path == "/predict"
                or flask.request.mimetype == "multipart/form-data"
                or looks_like_image(contents[0][:16])
            ):
                answer = json.dumps(
                    {"predictions": [predict_file(model.export, own, full_resolution=is_whole) for own in contents]}
                )
            else:
                answer = model.answer(contents.pop())
            return flask.Response(answer, mimetype="application/json")

    for prefix in ("/v1/models/<name>", "/v1/models/<name>/versions/<version>"):
        app.get(prefix)(status)
        app.get(f"{prefix}/metadata")(metadata)
        app.post(f"{prefix}:predict")(predict)

    @app.get("/")
    def front_page() -> tuple[bytes, dict[str, str]]:
        request = flask.request
        is_local = {request.remote_addr, urlsplit(request.host_url).hostname} <= LOOPBACK
        text = page.render(watcher.model, request.host_url, is_local and "X-Forwarded-For" not in request.headers)
        return text.encode(errors="backslashreplace"), {"Cache-Control": "no-store"}

    @app.get("/identity")
    def identity() -> dict[str, str]:
        return {"identity": watcher.model.identity}

    @app.post("/preview")
    def show() -> flask.Response:
        with turn:
            model, content = watcher.model, bodies()[0]
            answer = preview(model.export, content, full_resolution=FULL_RESOLUTION in flask.request.args)
            return flask.jsonify(version=model.version, **answer)

    @app.before_request
    def note_start() -> None:
        flask.g.started = time.monotonic()

    @app.teardown_request
    def return_memory(_: BaseException | None) -> None:
        """Commands keep freed memory for reuse. What a huge image left would then add to the next huge JSON body."""
        if time.monotonic() - flask.g.get("started", 0) > HEAVY_SECONDS and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    @app.errorhandler(RequestError)
    def refuse(error: RequestError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, error.status

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[dict[str, str], int]:
        if cause := getattr(error, "original_exception", None):
            log.error("%s %s failed.", flask.request.method, printable(flask.request.path))
            traceback.print_exception(cause)
        too_large = f"The body is over {MAX_BODY_BYTES // 2**20} MB. Send fewer or smaller images."
        return {"error": too_large if error.code == 413 else f"{error.name}: {error.description}"}, error.code or 500

    return app
