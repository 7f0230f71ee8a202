"""A loopback stand-in for the TPU, Compute Engine, Batch, Vertex AI and Dataflow APIs, for the real clients."""

import contextlib
import json
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pipeline.files import storage

# By collection: a resource's state when it is running, when it was preempted, and when its job has failed.
STATES = {
    "nodes": ({"state": "READY"}, {"state": "PREEMPTED"}),
    "instances": ({"status": "RUNNING"}, None),  # Compute Engine deletes a preempted spot VM.
    # These two platforms retry a preempted job themselves, so it looks alive.
    "jobs": ({"status": {"state": "RUNNING"}}, {"status": {"state": "SCHEDULED"}}),
    "customJobs": ({"state": "JOB_STATE_RUNNING"}, {"state": "JOB_STATE_PENDING"}),
}
PATH = re.compile(rf"(.*/({'|'.join(STATES)}))(?:/([^/:]+))?(:cancel)?")


class Apis(ThreadingHTTPServer):
    """Each machine that starts takes the next of `fates`: an exit code, "preempted", "hangs", "mute" or "no quota"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fates, self.created, self.resources = [], [], {}
        self.retry = None

    def environment(self, folder):
        endpoints = {"TPU": "", "BATCH": "", "AIPLATFORM": "", "COMPUTE": "compute/v1/"}
        return {
            **{f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}": f"{self.url}/{path}" for api, path in endpoints.items()},
            "CLOUDSDK_CONFIG": str(folder),
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        }

    def alive(self):
        return [path for path, found in self.resources.items() if found.get("state") != "JOB_STATE_CANCELLED"]

    def boot(self, path, collection, folder):
        """Leaves in the bucket what the agent would."""
        fate, (running, preempted) = self.fates.pop(0), STATES[collection]
        if fate != "mute":
            storage.write_bytes(
                f"{folder}/log/{100 - len(self.fates):03d}", f"a machine whose fate is {fate}\n".encode()
            )
        if isinstance(fate, int):
            storage.write_json(f"{folder}/exit.json", {"format_version": 1, "code": fate})
        state = preempted if fate in ("preempted", "mute") else running
        self.resources[path].update(state) if state else self.resources.pop(path)
        if fate == "preempted" and collection in ("jobs", "customJobs"):
            self.retry = lambda: self.boot(path, collection, folder)


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        address = urllib.parse.urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = self.route(address.path, dict(urllib.parse.parse_qsl(address.query)), body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = respond

    def route(self, path, query, body):
        apis, match = self.server, PATH.fullmatch(path)
        if "/operations/" in path:
            return 200, self.operation(path.partition("/operations/")[0], apis.last_target)
        if match is None:  # An image, a machine type, a zone or a project that gcloud looks up first.
            return 200, {"name": path.rpartition("/")[2], "selfLink": apis.url + path}
        parent, collection, name, cancels = match.groups()
        if self.command == "POST" and not name:
            return self.create(parent, collection, query, body)
        if self.command == "GET" and apis.retry:
            retry, apis.retry = apis.retry, None
            retry()
        if not name:
            return 200, {collection: list(apis.resources.values())}
        path = f"{parent}/{name}"
        if path not in apis.resources:
            return refusal(404, "NOT_FOUND", f"The resource '{path}' was not found")
        if cancels:
            apis.resources[path]["state"] = "JOB_STATE_CANCELLED"
        elif self.command == "DELETE":
            del apis.resources[path]
            return 200, self.operation(parent.rpartition("/")[0], path)
        return 200, {} if cancels else apis.resources[path]

    def create(self, parent, collection, query, body):
        apis = self.server
        if apis.fates[0] == "no quota":
            return refusal(403, "RESOURCE_EXHAUSTED", "Quota exceeded. Limit: 0.0 in region us-central1.")
        apis.created.append(body)
        name = query.get("nodeId") or query.get("jobId") or body.get("name") or str(len(apis.created))
        path = f"{parent}/{name}"
        assert path not in apis.resources
        created = f"2026-01-01T00:00:{len(apis.created):02d}Z"
        resource = apis.resources[path] = {**body, "name": path[path.index("projects/") :], "createTime": created}
        apis.boot(path, collection, re.search(r"python3 - (gs://\S+)", json.dumps(body))[1])
        return 200, resource if collection.lower().endswith("jobs") else self.operation(parent.rpartition("/")[0], path)

    def operation(self, place, target):
        self.server.last_target = target
        if "/compute/" not in place:
            return {"name": f"{place[place.index('projects/') :]}/operations/1", "done": True, "response": {}}
        links = {"selfLink": f"{place}/operations/1", "targetLink": target, "zone": place}
        # As a deletion, so that gcloud doesn't fetch a VM that a preemption has already taken.
        kind = "insert" if target in self.server.resources else "delete"
        return {
            "name": "1",
            "status": "DONE",
            "operationType": kind,
            **{k: self.server.url + v for k, v in links.items()},
        }

    def log_message(self, *arguments):
        """Quiet."""


def refusal(code, status, message):
    return code, {"error": {"code": code, "status": status, "message": message, "errors": [{"message": message}]}}


@contextlib.contextmanager
def running_apis(handler=Handler):
    with Apis() as apis:
        apis.RequestHandlerClass = handler
        threading.Thread(target=apis.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield apis
        finally:
            apis.shutdown()
