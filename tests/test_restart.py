import ipaddress
import re

import httpx
from footage import CLIPS, montage, require
from running import Running, eventually, free_port, is_alive


def test_everything_acknowledged_survives_a_kill_and_only_loopback_is_contacted(tmp_path, mixed):
    long = montage(tmp_path / "long.mp4", [("street", 0, 10)] * 3, options={"preset": "ultrafast"})
    with Running(tmp_path / "data") as first:
        first.upload("mixed", mixed)
        first.settled("mixed")
        first.cut("before", "1", "mixed", 4, 5)
        answer, user = first.highlights("before", "mixed"), first.api.get("/v1/users/before").json()
        first.upload("long", long)
        first.upload("car", CLIPS["car"])
        first.cut("waiting", "1", "car", 0, 1)
        eventually(lambda: first.status("long") == "processing")
        assert first.status("car") == "queued"
        family = first.family()
        first.process.kill()
        eventually(lambda: not any(map(is_alive, family)), 30)

    trace = tmp_path / "trace"
    wrapper = [require("strace"), "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendmmsg", "-o", trace]
    with Running(tmp_path / "data", f"--dashboard-port={free_port()}", port=first.port, wrapper=wrapper) as second:
        assert second.api.get("/v1/users/before").json() == user
        assert httpx.get(answer["highlights"][0]["preview"], trust_env=False, timeout=60).status_code == 200
        assert second.highlights("before", "mixed")["highlights"][0]["score"] == answer["highlights"][0]["score"]
        assert [second.settled(video)["status"] for video in ("long", "car")] == ["ready", "ready"]
        assert second.highlights("waiting", "mixed")["highlights"][0]["start_s"] >= 6.4
    assert second.process.returncode == 0

    targets = set(re.findall(r'port=htons\((\d+)\).*?"([\da-f.:]+)"', trace.read_text()))
    assert len(targets) > 3
    outside = {(port, host) for port, host in targets if port == "53" or not is_loopback(host)}
    assert outside == set()


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
