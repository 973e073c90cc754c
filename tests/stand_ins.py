"""Servers on loopback that take the place of real services."""

import gzip
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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
    """As much of W&B's service as a run needs. It answers every request with `status`."""

    def __init__(self):
        self.status, self.url, self.received = 200, None, []
        self.runs, self.history = {}, defaultdict(list)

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

    def respond(self, path, body):
        if path.endswith("file_stream"):
            lines = json.loads(body).get("files", {}).get("wandb-history.jsonl", {})
            self.history[path.split("/")[-2]] += map(json.loads, lines.get("content", []))
        if not path.endswith("graphql"):
            return {}
        request = json.loads(body)
        query, given = request["query"], request.get("variables") or {}
        if "upsertBucket" in query:
            name = given.get("name") or given["id"]
            run = self.runs.setdefault(name, {})
            run |= {key: value for key, value in given.items() if value}
            project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": "me"}}
            bucket = {"id": name, "name": name, "displayName": name, "project": project}
            return {"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}}
        if "historyTail" in query:
            return {"data": {"model": {"bucket": self._state(given["name"])}}}
        if "createRunFiles" in query:
            files = [{"name": n, "uploadUrl": f"{self.url}/upload"} for n in given["files"]]
            return {"data": {"createRunFiles": {"uploadHeaders": [], "files": files}}}
        return {"data": {}}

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
                "summaryMetrics": json.dumps(rows[-1] if rows else {}),
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
        ) or None
