import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sites import Site

from reelpick.pipelines.fetch import Fetcher
from reelpick.schemas import limits
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.settings import Settings


@contextmanager
def serving(elsewhere=None):
    answers = {
        "/open/a": (200, {}),
        "/open/moved": (302, {"Location": "/open/a"}),
        "/open/escape": (302, {"Location": "/private/a"}),
        "/open/loop": (302, {"Location": "/open/loop"}),
        "/open/elsewhere": (302, {"Location": f"{elsewhere.url}/open/a"} if elsewhere else {}),
        "/open/file": (302, {"Location": "file:///open/a"}),
        "/open/short": (200, {"Content-Length": "99"}),
        "/open/busy": (503, {}),
        "/open/huge": (200, {"Content-Length": str(2**40)}),
    }
    answers["/open/list"] = (200, {"Content-Type": "application/vnd.apple.mpegurl"})
    playlist = (
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{elsewhere and elsewhere.url}/a.ts\n#EXT-X-ENDLIST\n".encode()
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, headers = answers.get(self.path, (404, {}))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"bytes" if self.path != "/open/list" else playlist)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def origin():
    """It may point to a second server, which no root allows and nothing may ask."""
    with serving() as elsewhere, serving(elsewhere) as server:
        yield server
    assert elsewhere.asked == []


def test_urls_are_read_only_under_a_root(origin):
    fetcher = Fetcher([f"{origin.url}/open"])
    assert b"".join(fetcher.read(f"{origin.url}/open/moved")) == b"bytes"
    refused = {"/open/escape": "redirects outside", "/open/loop": "too many", "/open/b": "404", "/open/huge": "limit"}
    refused |= dict.fromkeys(["/open/elsewhere", "/open/file"], "redirects outside")
    refused |= dict.fromkeys(["/private/a", "/opened/a", "/open/../private/a", "/open/%2e%2e/private/a"], "not under")
    for path, cause in refused.items():
        with pytest.raises(ReelpickError, match=cause):
            list(fetcher.read(origin.url + path))
    assert all(path.startswith("/open/") and "private" not in path for path in origin.asked)
    with pytest.raises(OSError, match="503"):
        list(fetcher.read(f"{origin.url}/open/busy"))


def test_a_download_that_breaks_off_or_trickles_is_a_fault_that_may_pass(origin, monkeypatch):
    fetcher = Fetcher([origin.url])
    with pytest.raises(OSError, match="could not be read"):
        list(fetcher.read(f"{origin.url}/open/short"))
    monkeypatch.setattr(limits, "MAX_SILENCE_S", -1)
    with pytest.raises(OSError, match="under 50 kB a second"):
        list(fetcher.read(f"{origin.url}/open/a"))


def test_the_service_follows_no_playlist_and_no_redirect_out_of_its_roots(origin, tmp_path):
    site = Site(Settings(data=str(tmp_path), preset="fast", allow=(f"{origin.url}/open",)))
    for name, cause in {"list": "not a video", "elsewhere": "redirects outside"}.items():
        site.api.put(f"/v1/videos/{name}", json={"uri": f"{origin.url}/open/{name}"}).raise_for_status()
        site.settle()
        assert cause in site.get(f"videos/{name}")["reason"]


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
