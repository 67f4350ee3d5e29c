"""Run faiss-gpu, Ray Train and Ray Serve on a GPU, and check each against the CPU. It downloads nothing."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
from made_up import make_backbone, make_video
from timing import best_s

import reelpick
from reelpick.schemas.features import unit
from reelpick.storage.model_folder import read_card
from reelpick.storage.vector_index import VectorIndex, gpu_copier

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import Running

VIDEOS, USERS = 6, 40


def require(holds: object, what: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {what}", flush=True)
    if not holds:
        sys.exit(1)


def check_faiss(copier) -> None:
    vectors = unit(np.random.default_rng(0).standard_normal((19_000, 768), np.float32))
    indexes = [VectorIndex(768, 48, copier=each) for each in (None, copier)]
    for index in indexes:
        index.change([], range(len(vectors)), vectors)
        index.maintain()
        index.change(range(10), [10], vectors[:1])  # After the copy was made.
    theirs, ours = (index.search(vectors[:200], 10)[1] for index in indexes)
    on_cpu, on_gpu = (best_s(index.search, vectors[:200], 10, repeats=3) * 1e3 for index in indexes)
    require((theirs == ours).mean() > 0.99, f"FAISS finds the same neighbours, in {on_gpu:.1f} ms against {on_cpu:.1f}")


def check_training(work: Path, backbone: Path, device: str) -> Path:
    rows = ["youtubeId,start,duration,user_id,is_last"]
    for user in range(USERS):
        rows += [f"{user % VIDEOS},0,2,u{user},False", f"{(user + 1) % VIDEOS},2,2,u{user},True"]
    (work / "gifs.csv").write_text("\n".join(rows))
    options = {"videos": work / "videos", "backbone": backbone, "device": device, "epochs": 3, "out": work / "model"}
    command = [sys.executable, "-m", "reelpick.cli", "train", work / "gifs.csv", "--no-cache", "--batch-size=4"]
    start = time.perf_counter()
    subprocess.run([*command, *(f"--{name}={value}" for name, value in options.items())], check=True)
    metrics = read_card(work / "model").metrics
    learnt = metrics["device"].startswith(device) and metrics["losses"][-1] < metrics["losses"][0]
    require(learnt, f"Ray Train lowered the loss on {metrics['device']}, in {time.perf_counter() - start:.0f} s")
    return work / "model"


def check_serving(work: Path, model: Path, device: str) -> None:
    shares = [f"--{name}-gpus={0.4 if device == 'cuda' else 0}" for name in ("extractor", "detector")]
    with Running(work / "data", f"--model={model}", *shares) as service:
        require(service.api.get("/readyz").json()["device"] == device, f"the detector runs on {device}")
        for number in range(VIDEOS):
            service.upload(number, work / "videos" / f"{number}.mp4")
        require({service.settled(number)["status"] for number in range(VIDEOS)} == {"ready"}, "every upload is ready")
        for user, video in {"a": "0", "twin": "0", "other": "1"}.items():
            service.cut(user, "1", video, 0, 8)
        time.sleep(2)  # For the index to be copied to the GPU.
        require(
            service.api.get("/v1/users/a/similar").json()["users"][0]["user_id"] == "twin", "`similar` finds a twin"
        )
        served = service.highlights("a", "2", curve=True)["curve"]["scores"]
    local = reelpick.Detector(model=model, device="cpu", cache=False).detect(
        work / "videos/2.mp4", work / "videos/0.mp4"
    )
    gap = np.abs(np.subtract(served, local.curve.scores)).max()
    require(gap < 0.05, f"Ray Serve's scores are within {gap:.1e} of the CPU's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="`cpu` rehearses the same steps")
    device = parser.parse_args().device
    if device == "cuda":
        require(faiss.get_num_gpus(), "FAISS sees a GPU")
    check_faiss(gpu_copier() if device == "cuda" else faiss.clone_index)
    with tempfile.TemporaryDirectory() as folder:
        (work := Path(folder)).joinpath("videos").mkdir()
        for number in range(VIDEOS):
            make_video(work / "videos" / f"{number}.mp4", number, 8, (1280, 720))
        check_serving(work, check_training(work, make_backbone(work / "backbone", 384, 4), device), device)


if __name__ == "__main__":
    main()
