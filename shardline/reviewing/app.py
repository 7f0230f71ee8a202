"""The review page's routes. They write, so they answer only this machine's own pages."""

import collections
import threading
import urllib.parse
from pathlib import Path
from typing import Annotated, Any, Literal

import flask
import numpy as np
from pydantic import AfterValidator, BaseModel, ValidationError
from werkzeug.exceptions import HTTPException

from configs.errors import InputError
from pipeline.artifacts import places
from pipeline.files import content_cache, storage
from pipeline.sources.corrections import COLUMNS, NAME
from pipeline.sources.folders import plain_text, some
from pipeline.tasks.detection import edits
from shardline.reviewing import decisions, pictures
from shardline.reviewing.catalog import Catalog, Item
from shardline.reviewing.decisions import Change
from shardline.reviewing.desk import Desk
from shardline.reviewing.queues import Queues

PAGE, NEIGHBOURS, LIKELIEST = 48, 6, 5
LEAST_FOR_CHANCES = 30  # Fewer labels cannot calibrate a probability.
LOOPBACK = ("127.0.0.1", "localhost")
POLICY = "default-src 'self'; img-src 'self' data:; style-src 'unsafe-inline'; frame-ancestors 'none'"


def _class_name(name: str) -> str:
    if not (name := plain_text(name).strip()):
        raise ValueError("a class needs a name")
    return name


ClassName = Annotated[str, AfterValidator(_class_name)]


class _Decision(BaseModel):
    key: str
    action: Literal["label", "confirm", "exclude", "reset"]
    labels: tuple[ClassName, ...] = ()
    whole_group: bool = False


class _Body(BaseModel):
    decisions: list[_Decision] = []
    changes: list[Change] = []
    classes: list[ClassName] = []


def create_app(desk: Desk) -> flask.Flask:
    app, decoders = flask.Flask(__name__, static_folder=None), threading.Semaphore(2)
    app.config["MAX_CONTENT_LENGTH"] = 2**25
    request = flask.request

    def find(catalog: Catalog, key: str) -> tuple[int, Item]:
        if key not in catalog.row_of:
            flask.abort(404, "No such image is under review. If it was renamed or changed, reload the page.")
        return catalog.row_of[key], catalog.items[catalog.row_of[key]]

    @app.before_request
    def check_the_caller() -> None:
        """Another site can reach loopback through its own name, a form or an image."""
        origin = f"http://{request.host}"
        if urllib.parse.urlsplit(origin).hostname not in LOOPBACK or request.headers.get("Origin", origin) != origin:
            flask.abort(403, "This page answers only itself, at 127.0.0.1 or localhost.")

    @app.after_request
    def restrict(response: flask.Response) -> flask.Response:
        response.headers.setdefault("Content-Security-Policy", POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update({"Cross-Origin-Resource-Policy": "same-origin", "X-Content-Type-Options": "nosniff"})
        return response

    @app.get("/")
    def page() -> bytes:
        return Path(__file__).with_name("page.html").read_bytes()

    @app.get("/page.js")
    def script() -> flask.Response:
        return flask.Response(Path(__file__).with_name("page.js").read_bytes(), mimetype="text/javascript")

    @app.get("/report")
    def report() -> tuple[bytes, dict[str, str]]:
        if not storage.is_file(path := storage.join(desk.root, places.REPORT)):
            flask.abort(404, "There is no report until a model is trained.")
        return storage.read_bytes(path), {"Content-Security-Policy": "frame-ancestors 'none'"}  # It has its own.

    @app.get("/state")
    def state() -> dict[str, Any]:
        return _state(desk, desk.queues())

    @app.get("/queue/<name>")
    def queue(name: str) -> dict[str, Any]:
        queues, filters = desk.queues(), (request.args.get(own, "") for own in ("class", "split", "slice", "surest"))
        if name not in queues.members:
            flask.abort(404, f"The queues are {some(queues.members, 9)}.")
        rows = queues.select(name, *filters)
        first = max(0, min(request.args.get("page", 0, int), (len(rows) - 1) // PAGE)) * PAGE
        cards = list(map(queues.card, rows[first : first + PAGE]))
        return {"state": _state(desk, queues), "total": len(rows), "first": first, "size": PAGE, "cards": cards}

    @app.get("/item/<key>")
    def details(key: str) -> dict[str, Any]:
        queues = desk.queues()
        (row, item), fit, suggester = find(queues.catalog, key), queues.fit, queues.suggester
        group = np.flatnonzero(queues.catalog.groups == queues.catalog.groups[row]).tolist()
        is_known = suggester and suggester.is_ready[row] and queues.counts.total() >= LEAST_FOR_CHANCES
        chances = fit.probabilities[row].tolist() if fit and is_known else []
        return {
            "card": queues.card(row),
            "path": queues.catalog.address(item.file.name),
            "slices": item.slices,
            "group": {"name": item.group, "size": len(group)},
            "siblings": [queues.card(other) for other in group[: 2 * NEIGHBOURS + 1] if other != row],
            "neighbours": list(map(queues.card, suggester.neighbours(row, NEIGHBOURS) if suggester else ())),
            "chances": sorted(zip(queues.classes, chances, strict=False), key=lambda own: -own[1])[:LIKELIEST],
        }

    @app.get("/image/<key>")
    def image(key: str) -> flask.Response:
        catalog, side = desk.catalog, max(0, request.args.get("side", 0, int))
        with decoders:
            content = pictures.shown(find(catalog, key)[1], catalog, side)
        headers = {"Cache-Control": "private, max-age=3600"}  # The key changes with the content.
        return flask.Response(content, headers=headers, mimetype="image/jpeg" if side else "image/png")

    @app.get("/heat/<key>")
    def heat(key: str) -> flask.Response:
        queues, vision, label = desk.queues(), desk.vision, request.args.get("class", "")
        is_known = queues.fit and label in queues.classes
        direction = queues.fit.weights[:, queues.classes.index(label)] if queues.fit and is_known else None
        if (found := vision and vision.heat(find(queues.catalog, key)[1], label, direction)) is None:
            flask.abort(404, "No model knows that class yet.")
        return flask.Response(pictures.heat_layer(found), mimetype="image/png")

    @app.get("/presentation/<key>")
    def presentation(key: str) -> dict[str, Any]:
        catalog, vision = desk.catalog, desk.vision
        item = find(catalog, key)[1]
        found = vision.present(item) if vision else {}
        return found | {"pictures": [*found.get("pictures", ())[1:2], *pictures.truth(item, catalog)]}

    @app.post("/decide")
    def decide() -> dict[str, Any]:
        catalog, wanted = desk.catalog, dict[int, Any]()
        for own in _Body.model_validate(request.get_json()).decisions:
            row = find(catalog, own.key)[0]
            if own.action == "label" and catalog.truth == "boxes":
                edits.parse("; ".join(own.labels), catalog.classes, catalog.items[row].file.name)
                if own.whole_group:
                    raise InputError("A box belongs to one image. Turn off `Whole group`.")
            elif own.action == "label" and not catalog.has_labels:
                raise InputError("These images can be confirmed or excluded, but take no label.")
            rows = np.flatnonzero(catalog.groups == catalog.groups[row]).tolist() if own.whole_group else [row]
            wanted |= dict.fromkeys(rows, (own.action, own.labels))
        return {"changes": decisions.decide(catalog, wanted)}

    @app.post("/undo")
    def undo() -> dict[str, Any]:
        catalog, changes = desk.catalog, _Body.model_validate(request.get_json()).changes
        if not all(set(COLUMNS) <= row.keys() for own in changes for row in (own.before, own.after) if row is not None):
            flask.abort(400, "Send the changes as /decide gave them.")
        decisions.undo(catalog, {find(catalog, own.key)[0]: own for own in changes})
        return {}

    @app.post("/classes")
    def name_classes() -> dict[str, Any]:
        desk.named_classes = _Body.model_validate(request.get_json()).classes
        return {}

    @app.post("/train")
    def train() -> dict[str, Any]:
        request.get_json()  # No form can send JSON.
        desk.train_again()
        return {}

    @app.errorhandler(InputError)
    @app.errorhandler(ValidationError)
    @app.errorhandler(HTTPException)
    def refuse(error: Any) -> tuple[dict[str, str], int]:
        return {"error": getattr(error, "description", None) or str(error)}, getattr(error, "code", None) or 400

    return app


def _state(desk: Desk, queues: Queues) -> dict[str, Any]:
    catalog, lost = queues.catalog, collections.defaultdict(list)
    for row in queues.decisions.lost:
        lost["have changed" if catalog.matcher.named(row) else "are not here"].append(row["file"])
    notes = [f"Rows of {NAME} are not applied to files that {why}: {some(own)}." for why, own in lost.items()]
    return {
        "name": catalog.config.name,
        "root": desk.root,
        "revision": [
            content_cache.key_of(queues.decisions.content),
            catalog.run,
            desk.is_embedding,
            bool(queues.suggester),
        ],
        "queues": [[name, len(rows)] for name, rows in queues.members.items()],
        "classes": [[name, queues.counts[name], name in catalog.classes] for name in queues.classes],
        "filters": {"class": queues.classes or catalog.schema.classes * bool(catalog.run), **catalog.filters},
        "has_labels": catalog.has_labels,
        "suggests": catalog.suggests,
        "targets": catalog.schema.targets,
        "is_multi_label": queues.is_multi_label,
        "is_trained": bool(catalog.run),
        "untrained": queues.untrained,
        "embedded": [desk.embedded, len(catalog.items)] if desk.is_embedding and not desk.problem else None,
        "notes": [*filter(None, [desk.problem]), *notes],
        "training": desk.retraining and desk.retraining.status,
    }
