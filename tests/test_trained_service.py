"""From a service's own GIFs to trained models, and back into service."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
from footage import CLIPS, montage
from running import Running

import reelpick
from reelpick.cli import main
from reelpick.pipelines.datasets.stored import read_stored
from reelpick.schemas.settings import Settings
from reelpick.storage.store import Store


def train(*options):
    subprocess.run([sys.executable, "-m", "reelpick.cli", "train", "--epochs=2", *map(str, options)], check=True)


def test_train_on_stored_gifs_then_serve(tmp_path, mixed, detector):
    data, general, special = tmp_path / "data", tmp_path / "general", tmp_path / "special"
    with Running(data, "--detectors=2") as service:
        for name, path in {"mixed": mixed, "car": CLIPS["car"], "cartoon": CLIPS["cartoon"]}.items():
            service.upload(name, path)
            service.settled(name)
        for user in range(6):
            taste, start_s = [("car", 6.5), ("cartoon", 3.3)][user % 2]
            service.cut(user, "later", "mixed", start_s, start_s + 3, created_at=100 + user)
            service.cut(user, "earlier", taste, 0, 1, created_at=user)
        untrained = service.api.get("/v1/users/0").json()

        examples = {(e.user_id, e.video_id): e for e in read_stored(Store(Settings(data=str(data))))[0].examples}
        assert [cut.video_id for cut in examples["2", "mixed"].history] == ["car"]
        assert examples["2", "car"].history == []
        assert examples["2", "mixed"].crowd.users == [[(6.5, 9.5)], [(3.3, 6.3)]]
        train("--data", data, "--arch=adaptive-h-fcsn", "--scale=0.05", "--out", general)
        (tmp_path / "street").mkdir()
        montage(tmp_path / "street" / "a.mp4", [("street", 3, 6)])
        train("--data", data, "--arch=dual", "--scale=0.1", "--unlabelled", tmp_path / "street", "--out", special)

        def ask_and_cut(user):
            answers = []
            while not done.is_set():
                service.cut(f"busy{user}", len(answers), "car", 0, 1 + len(answers) % 3)
                answer = service.highlights(user, "mixed", curve=True)
                answers.append((answer["model"], tuple(answer["curve"]["scores"])))
            return answers

        done = threading.Event()
        with ThreadPoolExecutor(2) as pool:
            asking = [pool.submit(ask_and_cut, user) for user in range(2)]
            try:
                for action in (
                    ["promote", general, "--force", f"--category-model=street={special}"],
                    ["rollback"],
                    ["rollback"],
                ):
                    assert main(["models", *map(str, action), f"--data={data}"]) == 0
                    time.sleep(1)
            finally:
                done.set()
        for user, answers in enumerate(each.result() for each in asking):
            # Each model gives one curve, so no answer had one's z_h with the other's video state.
            assert len(set(answers)) == len({model for model, _ in answers}) == 2
            assert [model.split("-")[0] for model, _ in groupby(model for model, _ in answers)] == [
                "default",
                "adaptive",
            ] * 2
            assert len(service.api.get(f"/v1/users/busy{user}").json()["gifs"]) == len(answers)

        user = service.api.get("/v1/users/0").json()
        assert (user["gifs"], len(user["z_h"])) == (untrained["gifs"], 205)
        plain = service.highlights(0, "mixed", curve=True)
        service.api.patch("/v1/videos/mixed", json={"category": "street"}).raise_for_status()
        advised, generic = (service.highlights(name, "mixed", curve=True) for name in (0, "newcomer"))
    assert plain["model"].startswith("adaptive-h-fcsn-")
    assert advised["model"].startswith(f"{plain['model']}+dual-")
    assert plain["curve"] != advised["curve"] != generic["curve"]
    local = reelpick.Detector(model=general, category_model=special).detect(mixed)
    assert generic["curve"]["scores"] == pytest.approx(local.curve.scores, abs=1e-3)

    # With the default model, the category's opinion replaces the generic one and the history still decides.
    default = reelpick.Detector(category_model=special)
    assert default.detect(mixed).curve != detector.detect(mixed).curve
    assert default.detect(mixed, CLIPS["car"]).highlights[0].start_s >= 6.4
