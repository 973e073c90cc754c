"""Servers on loopback that take the place of real services."""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pandas as pd


@contextmanager
def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Wandb:
    """As much of W&B's service as runs, their tables and a saved workspace need.

    It answers every request with `status`. `files` has each upload by its owner and its name, where
    the owner is a run or an artifact. `artifacts` says of each whether it has been committed.
    """

    def __init__(self):
        self.status, self.url, self.received = 200, None, []
        self.runs, self.history, self.summaries = {}, defaultdict(list), {}
        self.files, self.artifacts, self.views = {}, {}, {}

    def handler(service):
        class Handler(Quiet):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body
                service.received.append(body)
                content = service.respond(self.path, body) if service.status == 200 else {}
                self.answer(service.status, json.dumps(content).encode())

            do_PUT = do_GET = do_POST

        return Handler

    def config(self, run):
        return {key: entry["value"] for key, entry in json.loads(self.runs[run]["config"]).items()}

    def table(self, run, key):
        """The table that a run has logged, read from its artifact as the dashboard would."""
        [logged] = [row[key] for row in self.history[run] if key in row]
        artifact, name = logged["artifact_path"].split("://")[1].split("/", 1)
        assert self.artifacts[artifact] == "COMMITTED"
        assert name in json.loads(self.files[artifact, "wandb_manifest.json"])["contents"]
        content = json.loads(self.files[artifact, name])
        return pd.DataFrame(content["data"], columns=content["columns"])

    def respond(self, path, body):
        if path.startswith("/upload/"):
            self.files[tuple(unquote(path).split("/", 3)[2:])] = body
        elif path.endswith("file_stream"):
            run, files = path.split("/")[-2], json.loads(body).get("files", {})
            rows = files.get("wandb-history.jsonl", {}).get("content", [])
            self.history[run] += map(json.loads, rows)
            for line in files.get("wandb-summary.json", {}).get("content", []):
                self.summaries[run] = json.loads(line)
        elif path.endswith("graphql"):
            request = json.loads(body)
            given = request.get("variables") or {}
            for field, answer in self._answers().items():
                if re.search(rf"\b{field}\b", request["query"]):
                    return {"data": answer(given.get("input", given))}
            return {"data": {}}
        return {}

    def _answers(self):
        """What answers a query, by a field that it asks for."""
        return {
            "upsertBucket": self._upsert_run,
            "historyTail": lambda given: {"model": {"bucket": self._state(given["name"])}},
            "createRunFiles": self._create_run_files,
            "createArtifact": self._create_artifact,
            "createArtifactManifest": self._create_manifest,
            "createArtifactFiles": self._create_artifact_files,
            "commitArtifact": self._commit_artifact,
            "artifactType": lambda _: {"project": {"artifact": None}},
            "upsertView": self._upsert_view,
            "allViews": self._find_view,
            "viewer": lambda _: {"viewer": {"id": "u", "entity": "me", "username": "me"}},
        }

    def _upload(self, owner, name):
        return {"uploadUrl": f"{self.url}/upload/{owner}/{quote(name)}", "uploadHeaders": []}

    def _upsert_run(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(name, {})
        run |= {key: value for key, value in given.items() if value}
        project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": "me"}}
        bucket = {"id": name, "name": name, "displayName": name, "project": project}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def _create_run_files(self, given):
        files = [{"name": name} | self._upload(given["run"], name) for name in given["files"]]
        return {"createRunFiles": {"uploadHeaders": [], "files": files}}

    def _create_artifact(self, given):
        self.artifacts[given["clientID"]] = "PENDING"
        artifact = {"id": given["clientID"], "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": artifact}}

    def _create_manifest(self, given):
        file = {"id": "f"} | self._upload(given["artifactID"], given["name"])
        return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}

    def _create_artifact_files(self, given):
        nodes = [
            {"artifact": {"id": file["artifactID"]}}
            | self._upload(file["artifactID"], file["name"])
            for file in given["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def _commit_artifact(self, given):
        self.artifacts[given["artifactID"]] = "COMMITTED"
        return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": ""}}}

    def _upsert_view(self, given):
        view = given | {"id": given["name"]}
        self.views[given["entityName"], given["projectName"], given["name"]] = view
        return {"upsertView": {"view": view, "inserted": True}}

    def _find_view(self, given):
        view = self.views.get((given["entityName"], given["name"], given["viewName"]))
        return {"project": {"allViews": {"edges": [{"node": view}] if view else []}}}

    def _state(self, name):
        rows = self.history[name]
        return (
            name in self.runs
            and {
                "id": name,
                "name": name,
                "historyLineCount": len(rows),
                "eventsLineCount": 0,
                "logLineCount": 0,
                "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]),
                "eventsTail": "[]",
                "summaryMetrics": json.dumps(self.summaries.get(name, {})),
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
        ) or None
