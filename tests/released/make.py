"""Fill a data folder, a PostgreSQL database and a backup with a release, for `test_upgrade.py` to open.

Run it where that release is installed: `PYTHONPATH=tests python tests/released/make.py tests/released/COMMIT`.
It uses only the documented commands and routes. The videos are drawn here, and the users are simulated.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from footage import encode, numbered
from running import Running, kill_family
from servers import Kafka, Postgres

READY = {"public": (160, 96), "private": (320, 96), "relabelled": (160, 192)}
USERS = [f"user {number} é" for number in range(6)]


def reelpick(*arguments):
    subprocess.run([sys.executable, "-m", "reelpick.cli", *map(str, arguments)], check=True)


def fill(service, clips):
    for name, size in READY.items():
        service.upload(name, encode(clips / f"{name}.mp4", numbered(100, *size)), recommendable=name != "private")
    service.upload("twin", clips / "public.mp4")
    service.upload("deleted", encode(clips / "deleted.mp4", numbered(30)))
    service.api.put("/v1/videos/failed", content=b"not a video" * 99).raise_for_status()
    for name in (*READY, "twin", "deleted", "failed"):
        service.settled(name)
    service.api.patch("/v1/videos/relabelled", json={"category": "test cards"}).raise_for_status()
    for number, user in enumerate([*USERS, "erased"]):
        for place, video in enumerate([*READY, "deleted", "never sent"][number % 2 :]):
            start_s = (number + place) % 3 / 2
            service.cut(user, video, video, start_s, start_s + 1, created_at=1.7e9 + 100 * place + number)
    service.cut("dreamer", "future", "public", 1, 2, created_at="2099-01-01T00:00Z")
    service.cut("dreamer", "too long", "private", 3, 500, created_at=1.7e9)
    for path in (f"users/{USERS[0]}/gifs/private", "users/erased", "videos/deleted"):
        service.api.delete(f"/v1/{path}").raise_for_status()


def answers(service):
    """What the release says that it holds. Preview URLs are left out, since they expire."""
    highlights = service.highlights(USERS[0], "public", length=1)
    httpx.get(highlights["highlights"][0]["preview"], trust_env=False, timeout=60).raise_for_status()
    return {
        "model": highlights["model"],
        "videos": service.api.get("/v1/videos").json()["videos"],
        "users": {user: service.api.get(f"/v1/users/{user}").json() for user in (*USERS, "dreamer")},
    }


def leave_work_unfinished(service, clips, storage):
    """The service is killed with an upload and a backfilled uri in its inbox."""
    service.replicas("Extractor")[0].suspend()
    service.upload("unfinished", encode(clips / "unfinished.mp4", numbered(50)))
    yesterday = datetime.now(UTC) - timedelta(days=1)
    (clips / "videos.csv").write_text(f"video_id,uri,occurred_at\nlinked,/srv/uploads/a.mp4,{yesterday.isoformat()}\n")
    reelpick("backfill", "videos", clips / "videos.csv", "--allow=/srv/uploads", *storage)
    held = answers(service)
    kill_family(service.process.pid)
    return held


def on_a_laptop(work, out):
    data, model = out / "data", out / "model"
    storage = [f"--data={data}"]
    with Running(data, "--preset=fast") as service:
        fill(service, work)
        reelpick("train", *storage, "--epochs=1", "--out", model)
        reelpick("models", "promote", model, "--force", *storage)
        held = leave_work_unfinished(service, work, storage)
    shutil.copytree(data, work / "copy", ignore=shutil.ignore_patterns("ray"))
    reelpick("backup", out / "backup", f"--data={work / 'copy'}")
    shutil.rmtree(data / "ray")
    shutil.rmtree(model / "curves")  # Their names hold the machine's.
    (data / "token").unlink()
    return held


def on_servers(work, out):
    """The broker is dead, so the results wait in the outbox."""
    with Postgres() as postgres, Kafka() as kafka:
        database = postgres.new_database()
        storage = [f"--database={database}", f"--files={out / 'files'}"]
        with Running(work / "data", "--preset=fast", f"--kafka={kafka.address}", *storage) as service:
            kafka.kill()
            fill(service, work)
            reelpick("models", "promote", out / "model", "--force", *storage)
            held = leave_work_unfinished(service, work, storage)
        options = ["--inserts", "--no-owner", "--no-privileges", f"--file={out / 'postgresql.sql'}"]
        subprocess.run(["pg_dump", *options, database], check=True)
    return held


def main(target):
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory(prefix="released") as out:
        held = {"data": on_a_laptop(Path(work), Path(out)), "postgresql": on_servers(Path(work), Path(out))}
        Path(out, "held.json").write_text(json.dumps(held))
        shutil.make_archive(target, "xztar", out, owner="root", group="root")


if __name__ == "__main__":
    main(sys.argv[1])
