"""A loopback server that speaks the Hub's protocol. Weights are redirected to a second one, as to a CDN."""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

REPO = "acme/tiny"


class Hub:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.faults = set()
        self.requests = []  # (is it to the storage, method, path, Authorization)
        self.sent = 0
        self.seen = set()  # (method, file name, Range)
        self.limited_until = None
        self.closing = threading.Event()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        for is_storage, server in enumerate(self._servers):
            server.hub, server.is_storage = self, bool(is_storage)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.storage_url = f"http://localhost:{self._servers[1].server_port}"

    def publish(self, files, repo=REPO, revision="main"):
        """`files` is a folder, or paths by name."""
        files = files if isinstance(files, dict) else {path.name: path for path in files.iterdir()}
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(repo, {}).update({revision: commit, commit: commit})
        return commit

    def is_limited(self):
        """For two seconds from the first request."""
        self.limited_until = self.limited_until or time.monotonic() + 2
        return time.monotonic() < self.limited_until

    def storage_requests(self):
        return [request for request in self.requests if request[0]]

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        hub = self.hub = self.server.hub
        hub.requests.append((self.server.is_storage, self.command, self.path, self.headers["Authorization"]))
        # A retry may come with a newly signed address, so only the file's name counts.
        request = (self.command, self.path.rpartition("/")[2], self.headers["Range"])
        self.is_repeated = request in hub.seen
        hub.seen.add(request)
        if "hang-up-once" in hub.faults and not self.is_repeated:
            self.close_connection = True
        elif self.server.is_storage:
            self._storage(*self.path[1:].split("/", 3))
        elif "long-limit" in hub.faults:
            self._reply(429, {"RateLimit": '"api";r=0;t=251', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'})
        elif "short-limit" in hub.faults and hub.is_limited():
            self._reply(429, {"RateLimit": '"api";r=0;t=2'})
        elif "stall" in hub.faults:
            hub.closing.wait()
        elif "rate-limit" in hub.faults:
            self._reply(429, {"Retry-After": 42})
        elif "outage" in hub.faults or ("hiccup" in hub.faults and len(hub.requests) == 1):
            self._reply(503)
        elif match := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path):
            self._in_commit(match[1], match[2], lambda commit: self._resolve(commit, unquote(match[3])))
        elif "no-listing" not in hub.faults and (
            match := re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/([^/]+))?", self.path)
        ):
            self._in_commit(match[1], match[2] or "main", self._list)
        elif "no-history" not in hub.faults and (
            match := re.match(r"/api/models/([^/]+/[^/]+)/commits/main", self.path)
        ):
            self._history(match[1])
        else:
            self._reply(404)

    do_HEAD = do_GET

    def _in_commit(self, repo, revision, answer):
        if self.headers["Authorization"] == "Bearer hf_revoked":
            self._reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif repo not in self.hub.refs:
            self._reply(404, {"X-Error-Code": "RepoNotFound"}) if self.headers["Authorization"] else self._reply(401)
        elif commit := self.hub.refs[repo].get(unquote(revision)):
            answer(commit)
        else:
            self._reply(404, {"X-Error-Code": "RevisionNotFound"})

    def _list(self, commit):
        info = {"id": REPO, "sha": commit, "siblings": [{"rfilename": name} for name in self.hub.commits[commit]]}
        self._reply(200, body=json.dumps(info).encode())

    def _history(self, repo):
        """A commit was made on the first of each month."""
        commits = [it for it in self.hub.commits if it in self.hub.refs[repo]]
        entries = [
            {
                "id": it,
                "date": f"2025-{month:02}-01T10:00:00.000Z",
                "title": f"Change {month}",
                "message": "",
                "authors": [],
            }
            for month, it in enumerate(commits, 1)
        ]
        self._reply(200, body=json.dumps(entries[::-1]).encode())

    def _resolve(self, commit, name):
        path, headers = self.hub.commits[commit].get(name), {"X-Repo-Commit": commit}
        if "gated" in self.hub.faults and self.headers["Authorization"] != "Bearer hf_invited":
            self._reply(403 if self.headers["Authorization"] else 401, {"X-Error-Code": "GatedRepo"})
        elif path is None:
            self._reply(404, {**headers, "X-Error-Code": "EntryNotFound"})
        elif name.endswith((".gguf", ".safetensors", ".model")):
            signed_range = quote(self.headers["Range"] or "any")
            location = f"{self.hub.storage_url}/{len(self.hub.requests)}/{signed_range}/{commit}/{quote(name)}"
            linked = {"X-Linked-Size": path.stat().st_size, "X-Linked-Etag": _etag(path), "Location": location}
            self._reply(302, {**headers, **linked})
        else:
            self._reply(200, {**headers, "ETag": _etag(path)}, path.read_bytes())

    def _storage(self, signed_at, signed_range, commit, name):
        faults, path = self.hub.faults, self.hub.commits[commit][unquote(name)]
        if "expire" in faults and len(self.hub.requests) > int(signed_at) + 1:
            return self._reply(403)
        if "bind-range" in faults and unquote(signed_range) not in ("any", self.headers["Range"]):
            return self._reply(403)
        size, asked = path.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        headers = {"ETag": f'"{len(self.hub.requests)}"' if "change" in faults else _etag(path)}
        if not asked or "ignore-range" in faults:
            return self._stream(200, headers, path, 0, size)
        start, end = int(asked[1]) + ("shift" in faults), min(int(asked[2] or size) + 1, size)
        if start >= size:
            return self._reply(416)
        return self._stream(206, {**headers, "Content-Range": f"bytes {start}-{end - 1}/{size}"}, path, start, end)

    def _stream(self, status, headers, path, start, end):
        self._reply(status, {**headers, "Content-Length": end - start})
        if "cut" in self.hub.faults or ("cut-once" in self.hub.faults and not self.is_repeated):
            end, self.close_connection = (start + end) // 2, True
        if "drop" in self.hub.faults:
            end, self.close_connection = start, True
        with path.open("rb") as file:
            file.seek(start)
            while self.command == "GET" and (data := file.read(min(1 << 16, end - file.tell()))):
                self.hub.sent += len(data)
                self.wfile.write(data)

    def _reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.hub.sent += len(body)
            self.wfile.write(body)


def _etag(path):
    return f'"{hashlib.sha256(bytes(path)).hexdigest()}"'
