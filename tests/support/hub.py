"""A loopback stand-in for the Hugging Face hub, its file storage and GitHub's archives."""

import hashlib
import io
import json
import re
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from vakra_engine.data.upstream.layout import PINNED_COMMIT
from vakra_engine.pull.hub import DATASET, GATED_DATASET

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_granted"
PAGE = 5


def archive(files, commit=PINNED_COMMIT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", pax_headers={"comment": commit}) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"vakra-{commit}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Hub:
    """`faults` maps a path to a function from the bytes due to the bytes sent, or to a status."""

    def __init__(self, files, gated_files, upstream_archive):
        self.repositories = {DATASET: dict(files), GATED_DATASET: dict(gated_files)}
        self.archive = upstream_archive
        self.faults = {}
        self.honours_ranges = True
        self.limited_until = {}  # by area: None, until a first request there starts a second of 429s
        self.refused = []
        self.downloads = []  # of (path, first byte)
        self.tokens_seen_elsewhere = []
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{each.server_port}" for each in self._servers)
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.url,
            "VAKRA_UPSTREAM_URL": f"{self.storage_url}/archive",
            "HF_HOME": str(home),
            "HF_TOKEN": "",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


def _is_large(path):
    return not path.endswith((".json", ".csv", ".md"))


def _entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": "0" * 40}
    if _is_large(path):
        return entry | {
            "lfs": {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 1}
        }
    return entry | {"oid": hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        if url.path == "/archive" or url.path.startswith("/storage"):
            hub.tokens_seen_elsewhere += self.headers.get_all("Authorization", [])
        if url.path == "/archive":
            return self._send(200, hub.archive)
        found = re.fullmatch(r"/(api/datasets|datasets|storage)/([^/]+/[^/]+)/?(.*)", unquote(url.path))
        if not found or found[2] not in hub.repositories:
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        area, repository, rest = found.groups()
        if area in hub.limited_until:
            hub.limited_until[area] = hub.limited_until[area] or time.monotonic() + 0.9
            if time.monotonic() < hub.limited_until[area]:
                hub.refused.append(area)
                return self._send(429, b"", {"RateLimit": '"api";r=0;t=0'})
        files = hub.repositories[repository]
        barred = repository == GATED_DATASET and self.headers["Authorization"] != f"Bearer {TOKEN}"
        if barred and (area == "datasets" or rest == "auth-check"):
            return self._send(401, b"", {"X-Error-Code": "GatedRepo"})
        if area == "api/datasets":
            return self._describe(repository, rest, url.query)
        path = rest.removeprefix(f"resolve/{COMMIT}/")
        if area == "datasets" and _is_large(path):
            return self._send(302, b"", {"Location": f"{hub.storage_url}/storage/{repository}/{path}"})
        return self._send_file(path, files[path])

    def _describe(self, repository, rest, query):
        if rest != f"tree/{COMMIT}":
            info = {"id": repository, "sha": COMMIT, "cardData": {"license": "cc-by-nc-sa-4.0"}}
            return self._send(200, json.dumps(info).encode())
        entries = [{"type": "directory", "path": "databases", "oid": "0" * 40}]
        entries += [_entry(*file) for file in self.server.hub.repositories[repository].items()]
        start = int(query.removeprefix("cursor=")) if query.startswith("cursor=") else 0
        following = f'<{self.server.hub.url}{urlsplit(self.path).path}?cursor={start + PAGE}>; rel="next"'
        headers = {"Link": following} if start + PAGE < len(entries) else {}
        return self._send(200, json.dumps(entries[start : start + PAGE]).encode(), headers)

    def _send_file(self, path, content):
        hub = self.server.hub
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_ranges else 0
        hub.downloads.append((path, start))
        sent = hub.faults.get(path, lambda due: due)(content[start:])
        if isinstance(sent, int):
            return self._send(sent, b"")
        return self._send(
            206 if start else 200, sent, {"Content-Length": max(len(sent), len(content) - start)}
        )

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
