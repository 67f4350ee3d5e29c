"""A stand-in for the Hugging Face hub on loopback, with the four requests that a download makes."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

_ROUTE = re.compile(r"/(?:api/models/)?([^/]+/[^/]+)/(revision|tree|resolve)/([^/?]+)/?([^?]*)")


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.heads, self.requests = {}, {}, 0

    def push(self, repository, folder, commit=None):
        """Make the folder's files the repository's `main`, and return the commit."""
        commit = commit or hashlib.sha1(f"{self.url} {len(self.commits)}".encode()).hexdigest()
        self.commits[repository, commit] = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.heads[repository] = commit
        return commit


@contextmanager
def stand_in_hub(cache):
    """Point this process's hub client at a new stand-in, and at the folder `cache`."""
    with StandInHub() as hub, pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        route = _ROUTE.match(self.path)
        repository, kind, revision, name = route.groups() if route else [None] * 4
        commit = hub.heads.get(repository) if revision == "main" else revision
        files = hub.commits.get((repository, commit))
        if files is None:
            self._answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif kind == "revision":
            self._answer(200, json.dumps({"id": repository, "sha": commit}).encode(), {})
        elif kind == "tree":
            tree = [{"type": "file", "path": each, "size": len(data), "oid": "0" * 40} for each, data in files.items()]
            self._answer(200, json.dumps(tree).encode(), {})
        else:
            digest = (hashlib.sha256 if name.endswith(".safetensors") else hashlib.sha1)(files[name]).hexdigest()
            self._answer(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{digest}"'})

    do_HEAD = do_GET

    def _answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_arguments):
        pass
