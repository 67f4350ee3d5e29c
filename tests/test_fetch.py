import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reelpick.pipelines.fetch import Fetcher
from reelpick.schemas.errors import ReelpickError


@pytest.fixture
def origin():
    answers = {
        "/open/a": (200, {}),
        "/open/moved": (302, {"Location": "/open/a"}),
        "/open/escape": (302, {"Location": "/private/a"}),
        "/open/loop": (302, {"Location": "/open/loop"}),
        "/open/busy": (503, {}),
        "/open/huge": (200, {"Content-Length": str(2**40)}),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, headers = answers.get(self.path, (404, {}))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"bytes")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_urls_are_read_only_under_a_root(origin):
    fetcher = Fetcher([f"{origin.url}/open"])
    assert b"".join(fetcher.read(f"{origin.url}/open/moved")) == b"bytes"
    refused = {"/open/escape": "redirects outside", "/open/loop": "too many", "/open/b": "404", "/open/huge": "limit"}
    refused |= dict.fromkeys(["/private/a", "/opened/a", "/open/../private/a", "/open/%2e%2e/private/a"], "not under")
    for path, cause in refused.items():
        with pytest.raises(ReelpickError, match=cause):
            list(fetcher.read(origin.url + path))
    assert all(path.startswith("/open/") and "private" not in path for path in origin.asked)
    with pytest.raises(OSError, match="503"):
        list(fetcher.read(f"{origin.url}/open/busy"))


def test_files_are_read_only_under_a_root(tmp_path):
    for folder in ("open", "opened"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a b").write_text(folder)
    (tmp_path / "open" / "link").symlink_to(tmp_path / "opened" / "a b")
    fetcher = Fetcher([str(tmp_path / "open")])
    assert b"".join(fetcher.read((tmp_path / "open" / "a b").as_uri())) == b"open"
    for uri in ("opened/a b", "open/../opened/a b", "open/link"):
        with pytest.raises(ReelpickError, match="not under"):
            fetcher.check(f"{tmp_path}/{uri}")
    with pytest.raises(ReelpickError, match="not under"):
        Fetcher([]).check(str(tmp_path / "open" / "a b"))


def test_a_host_that_is_not_valid_punycode_is_refused_like_any_other():
    with pytest.raises(ReelpickError, match="not under"):
        Fetcher(["http://127.0.0.1/"]).check("http://xn--a.example/a.mp4")
