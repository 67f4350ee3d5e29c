import http.client
import resource
import selectors
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from footage import CLIPS, montage, play
from running import Running, eventually, free_port

from reelpick import History
from reelpick.cli import main
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.limits import MAX_ONGOING_REQUESTS, MAX_QUEUED_REQUESTS
from reelpick.services.access import Access

DASHBOARD = free_port()


@pytest.fixture(scope="module")
def service(tmp_path_factory, mixed):
    options = [f"--allow={CLIPS['car'].parent}", "--detectors=2", f"--dashboard-port={DASHBOARD}"]
    environment = {"REELPICK_READ_TOKEN": "old-reader,new-reader"}
    with Running(tmp_path_factory.mktemp("data"), *options, environment=environment) as running:
        running.upload("mixed", mixed)
        running.upload("cartoon", CLIPS["cartoon"])
        running.api.put("/v1/videos/car", json={"uri": CLIPS["car"].as_uri()}).raise_for_status()
        assert [running.settled(video)["status"] for video in ("mixed", "cartoon", "car")] == ["ready"] * 3
        yield running


def scene_of(answer):
    return ["street", "cartoon", "car"][int((answer["highlights"][0]["start_s"] + 0.1) // 3.2)]


def get(url, **options):
    return httpx.get(url, trust_env=False, timeout=60, **options)


def test_the_deployments_scale_apart_and_show_in_the_dashboard(service):
    url = f"http://127.0.0.1:{DASHBOARD}/api/serve/applications/"
    assert get(url).status_code == 401
    token = (service.data / "ray" / ".ray" / "auth_token").read_text().strip()
    deployments = get(url, headers={"Authorization": f"Bearer {token}"}).json()["applications"]["reelpick"][
        "deployments"
    ]
    assert {name: len(item["replicas"]) for name, item in deployments.items()} == {
        "Detector": 2,
        "Extractor": 1,
        "Renderer": 1,
    }


def test_a_gif_changes_the_next_answer_with_no_video_to_decode(service):
    sources = list(service.data.glob("videos/*/source"))
    for source in sources:
        source.rename(source.with_name("hidden"))
    try:
        assert not service.highlights("fickle", "mixed")["personalised"]
        for video in ["cartoon", "car"] * 4:  # Often enough for both replicas to have held an old state.
            assert service.cut("fickle", "only", video, 0, 0.7)["status"] == "counted"
            assert {scene_of(service.highlights("fickle", "mixed")) for _ in range(4)} == {video}
        service.api.delete("/v1/users/fickle/gifs/only").raise_for_status()
        assert not service.highlights("fickle", "mixed")["personalised"]
    finally:
        for source in sources:
            source.with_name("hidden").rename(source)


def test_after_racing_gifs_z_h_and_scores_equal_a_fresh_encoding(service, detector, mixed):
    spans = [(["cartoon", "car"][index % 3 == 0], index / 8, index / 8 + 1) for index in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: service.cut("busy", index, *spans[index], created_at=1000 - index), range(24)))
    user = service.api.get("/v1/users/busy").json()
    assert [gif["gif_id"] for gif in user["gifs"]] == [str(index) for index in reversed(range(24))]
    fresh = detector.scorer.encode_history([detector.features(CLIPS[name]).pool(*span) for name, *span in spans[::-1]])
    np.testing.assert_allclose(user["z_h"], fresh["z_h"][0], atol=1e-6)
    expected = detector.detect(mixed, History(detector.scorer.version, Viewer(fresh, range(24), None)))
    np.testing.assert_allclose(
        service.highlights("busy", "mixed", curve=True)["curve"]["scores"], expected.curve.scores, atol=2e-4
    )


def test_a_gif_waits_for_its_video_and_follows_what_happens_to_it(service, tmp_path):
    assert service.cut("early", "1", "later", 0, 1)["status"] == "waiting"
    assert not service.highlights("early", "mixed")["personalised"]
    for taste in ("car", "cartoon"):
        service.upload("later", montage(tmp_path / "a.mp4", [(taste, 0, 1)]))
        service.settled("later")
        assert scene_of(service.highlights("early", "mixed")) == taste
    service.api.delete("/v1/videos/later").raise_for_status()
    assert not service.highlights("early", "mixed")["personalised"]


def test_previews_of_many_videos_keep_their_order(service):
    service.cut("feed", "1", "car", 0, 0.7)
    answer = service.api.post("/v1/users/feed/previews", json={"video_ids": ["car", "nothing", "mixed"]}).json()
    assert answer["personalised"]
    assert [item["video"] for item in answer["previews"]] == ["car", "mixed"]
    assert answer["unavailable"] == [{"video": "nothing", "status": "unknown"}]
    assert answer["previews"][1]["start_s"] == service.highlights("feed", "mixed")["highlights"][0]["start_s"]


@pytest.mark.parametrize(("format", "kind"), [("gif", "image/gif"), ("webp", "image/webp"), ("mp4", "video/mp4")])
def test_a_preview_is_rendered_once_and_needs_no_token(service, format, kind):
    best = service.highlights("anyone", "cartoon", format=format, length=2)["highlights"][0]

    def fetch(_):
        answer = get(best["preview"])
        (file,) = service.data.glob(f"videos/*/preview-*-{httpx.URL(best['preview']).path.rpartition('/')[2]}")
        return answer, file.stat().st_mtime_ns  # A second render would change it.

    with ThreadPoolExecutor(6) as pool:
        answers, times = zip(*pool.map(fetch, range(7)), strict=True)
    assert len({(answer.status_code, answer.content) for answer in answers}) == len(set(times)) == 1
    assert answers[0].headers["content-type"] == kind
    assert play(answers[0].content)[1] == pytest.approx(best["end_s"] - best["start_s"], abs=0.05)
    whole = answers[0].content
    for wanted, status, part in (
        ("0-9", 206, whole[:10]),
        ("-4", 206, whole[-4:]),
        ("5-", 206, whole[5:]),
        (f"{len(whole)}-", 416, b""),
    ):
        answer = get(best["preview"], headers={"Range": f"bytes={wanted}"})
        assert (answer.status_code, answer.content) == (status, part)


def test_a_preview_url_cannot_be_altered_and_dies_with_its_video(service, tmp_path):
    clip = montage(tmp_path / "a.mp4", [("street", 8, 1)])
    before = set(service.data.glob("videos/*"))
    for video in ("doomed", "twin"):
        service.upload(video, clip)
        service.settled(video)
    url = service.highlights("anyone", "doomed")["highlights"][0]["preview"]
    assert get(url).status_code == 200
    for altered in (
        url.partition("?")[0],
        url.replace(".gif", ".mp4"),
        url.replace("expires=", "expires=1"),
        url + "é",
    ):
        assert get(altered).status_code == 403
    service.api.delete("/v1/videos/doomed").raise_for_status()
    assert (get(url).status_code, service.api.get("/v1/videos/doomed").status_code) == (404, 404)
    assert get(service.highlights("anyone", "twin")["highlights"][0]["preview"]).status_code == 200
    service.api.delete("/v1/videos/twin").raise_for_status()
    assert set(service.data.glob("videos/*")) == before


def test_a_signature_expires(monkeypatch):
    access, now = Access((), (), "key"), time.time()
    query = httpx.URL(access.sign("/a", 60)).params
    for later_s, valid in ((59, True), (121, False)):
        monkeypatch.setattr(time, "time", lambda later_s=later_s: now + later_s)
        assert access.is_signed("/a", int(query["expires"]), query["signature"]) is valid


def test_every_v1_route_needs_a_token_and_the_read_only_one_changes_nothing(service):
    routes = [
        (method, path) for path, item in get(f"{service.url}/openapi.json").json()["paths"].items() for method in item
    ]
    routes = [(method, path) for method, path in routes if path.startswith("/v1")]
    assert len(routes) == 15
    for method, path in routes:
        url = path.format(user="u", video="v", gif="g")
        status = [
            service.api.request(method, url, headers={"Authorization": value}).status_code
            for value in ("Basic x", "Bearer wrong", "Bearer old-reader", "Bearer new-reader")
        ]
        assert status[:2] == [401, 401]
        private = method in ("put", "patch", "delete") or path in (
            "/v1/users/{user}",
            "/v1/videos",
            "/v1/videos/{video}/source",
        )
        assert status[2] == status[3] != 401
        assert (status[2] == 403) is private
    assert [get(service.url + path).status_code for path in ("/healthz", "/readyz", "/docs")] == [200] * 3
    assert (service.data / "token").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("PUT", "/v1/users/u/gifs/g", '{"video_id": "car", "start_s": 2, "end_s": 1}', 422, "end_s"),
        ("PUT", "/v1/users/u/gifs/g", '{"video_id": "car", "start_s": NaN, "end_s": 1}', 422, "start_s"),
        ("PUT", "/v1/users/u/gifs/g", '{"video_id": "car", "start_s": 50, "end_s": 51}', 422, "past the end"),
        ("PUT", "/v1/users/u/gifs/g", '{"video_id": "\\ud800", "start_s": 0, "end_s": 1}', 422, "video_id"),
        ("PUT", "/v1/users/u/gifs/g", "[" + " " * 2**20, 413, "at most"),
        ("PUT", "/v1/videos/v", '{"uri": "/etc/hostname"}', 422, "not under"),
        ("PUT", "/v1/videos/v", "{", 422, "JSON"),
        ("PUT", "/v1/videos/v", None, 422, "empty"),
        ("PUT", "/v1/videos/" + "v" * 257, None, 422, "256"),
        ("GET", "/v1/users/u/videos/none/highlights", None, 404, "no video"),
        ("GET", "/v1/users/u/videos/car/highlights?length=nan", None, 422, "length"),
    ],
    ids=range(11),
)
def test_bad_requests_are_refused_by_name(service, method, path, body, status, cause):
    answer = service.api.request(
        method, path, content=body, headers={"Content-Type": "application/json"} if body else {}
    )
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


def test_a_file_that_is_no_video_fails_with_its_reason(service):
    service.api.put("/v1/videos/notes", content=b"not a video" * 99).raise_for_status()
    video = service.settled("notes")
    assert (video["status"], video["reason"]) == ("failed", "not a video, or too damaged to open")
    assert service.api.get("/v1/users/u/videos/notes/highlights").status_code == 409


def test_ids_are_only_text_and_labels_change_without_reprocessing(service):
    name = "..\\<b>é '; DROP TABLE videos; 100%?#"
    service.upload(quote(name), CLIPS["car"], category="cars")
    assert service.settled(quote(name))["recommendable"] is False
    video = service.api.patch(f"/v1/videos/{quote(name)}", json={"recommendable": True}).json()
    assert [video[key] for key in ("video_id", "status", "category", "recommendable")] == [name, "ready", "cars", True]
    assert get(service.highlights(quote(name), quote(name))["highlights"][0]["preview"]).status_code == 200


def test_neighbours_share_a_taste_until_one_is_erased(service):
    service.cut("walker", "1", "mixed", 0, 1)
    service.cut("stroller", "1", "mixed", 0, 1.2)
    service.cut("driver", "1", "car", 0, 1)

    def neighbours():
        return [item["user_id"] for item in service.api.get("/v1/users/walker/similar").json()["users"]]

    assert neighbours()[0] == "stroller"
    service.api.delete("/v1/users/stroller").raise_for_status()
    assert all("stroller" not in neighbours() for _ in range(6))
    assert service.api.get("/v1/users/stroller").status_code == 404


def half_sent(service, path, kind):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
    headers = {"Authorization": service.api.headers["Authorization"], "Content-Type": kind, "Content-Length": "99999"}
    connection.request("PUT", path, b" " * 999, headers)
    return connection


def test_an_upload_whose_connection_is_cut_keeps_nothing(service):
    with closing(half_sent(service, "/v1/videos/car", "video/mp4")):
        eventually(lambda: any(service.data.glob("incoming/*")))
    eventually(lambda: not any(service.data.glob("incoming/*")), 20)
    assert (service.status("car"), service.api.get("/v1/videos/car").json()["duration_s"]) == ("ready", 4.004)


def test_overload_gives_503_with_retry_after_and_passes(service):
    count = 2 * MAX_ONGOING_REQUESTS + MAX_QUEUED_REQUESTS + 20
    least, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(least, 2 * count), most))
    with ExitStack() as stack, selectors.DefaultSelector() as answered:
        for _ in range(count):
            held = stack.enter_context(closing(half_sent(service, "/v1/users/u/gifs/g", "application/json")))
            answered.register(held.sock, selectors.EVENT_READ, held)
        refusal = answered.select(50)[0][0].data.getresponse()
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    eventually(lambda: service.api.get("/v1/users/u/videos/car/highlights").status_code == 200, 60)


def test_a_decoder_that_crashes_leaves_its_replica_running(service, tmp_path):
    (replica,) = service.replicas("Extractor")
    service.upload("fatal", montage(tmp_path / "a.mp4", [("street", 0, 10)] * 5, options={"preset": "ultrafast"}))
    eventually(lambda: service.api.get("/v1/videos/fatal").json()["progress"])
    for decoder in replica.children():
        decoder.send_signal(signal.SIGSEGV)
    assert "crashed" in service.settled("fatal")["reason"]
    service.upload("next", montage(tmp_path / "b.mp4", [("car", 1, 1)]))
    assert (service.settled("next")["status"], service.replicas("Extractor")) == ("ready", [replica])


def test_a_taken_folder_or_port_is_one_line(service, capsys, tmp_path):
    assert main(["serve", f"--data={service.data}"]) == 2
    assert main(["serve", f"--data={tmp_path}", f"--port={service.port}"]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "another reelpick" in first
    assert "--port" in second


def test_an_upload_outlives_its_extractor(service, tmp_path):
    (replica,) = service.replicas("Extractor")
    service.upload("long", montage(tmp_path / "a.mp4", [("street", 0, 10)] * 2, options={"preset": "ultrafast"}))
    eventually(lambda: service.status("long") == "processing")
    replica.kill()
    assert service.status("long") == "processing"
    assert service.settled("long")["status"] == "ready"
