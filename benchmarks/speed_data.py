"""The rows of `everything.py` for commands on tables and stores. Features are random, and the users simulated."""

import random
import subprocess
from pathlib import Path

import numpy as np
from speed_table import VIDEO_S, Bench, python, reelpick_command
from stock import stock_videos
from timing import best_s

from reelpick.schemas.settings import Settings

WIDTH, GIFS_EACH, EPOCHS = 768, 10, 3
READ_USERS = """
import collections, csv, json, sys, numpy as np, torch
folder, gifs, targets = sys.argv[1], collections.defaultdict(list), {}
video = lambda name, steps=slice(None): torch.from_numpy(np.load(f"{folder}/videos/{name}.npy")[steps]).float()
for row in csv.DictReader(open(f"{folder}/gifs.csv")):
    steps = slice(at := int(2 * float(row["start"])), at + 6)
    if row["is_last"] == "True":
        targets[row["user_id"]] = row["youtubeId"], steps
    else:
        gifs[row["user_id"]].append(video(row["youtubeId"], steps).mean(0))
"""
COSINE = """
curves = {user: video(name) @ torch.stack(gifs[user]).mean(0) for user, (name, _) in targets.items()}
"""
PREDICT = """
open(f"{folder}/plain.jsonl", "w").writelines(json.dumps([user, curve.tolist()]) for user, curve in curves.items())
"""
EVALUATE = """
from sklearn.metrics import average_precision_score as precision
labels = {user: np.isin(np.arange(len(curves[user])), np.r_[cut]) for user, (_, cut) in targets.items()}
print(np.mean([precision(labels[user], curve) for user, curve in curves.items()]))
"""
TRAIN = f"""
from reelpick.models.base import Batch, Histories, Videos
from reelpick.models.default import DefaultModel
from reelpick.schemas.features import FeatureSpec
model = DefaultModel(FeatureSpec("plain", {WIDTH}, 0.5))
optimiser = torch.optim.Adam(model.parameters())
for user, (name, cut) in list(targets.items()) * {EPOCHS}:
    steps, history = video(name)[None], torch.stack(gifs[user])[None]
    labels = torch.zeros(steps.shape[:2])
    labels[0, cut] = 1
    videos = Videos(steps, torch.full((*labels.shape, 5), 0.5), labels >= 0)
    optimiser.zero_grad()
    model.loss(Batch(videos, Histories(history, history[..., 0] < 9), labels, 0 * labels, [0])).sum().backward()
    optimiser.step()
"""
INSERT = """
import csv, sqlite3, sys
with sqlite3.connect(sys.argv[1] + ".sqlite") as database:
    database.execute("create table gifs (user, gif, video, start, end, primary key (user, gif))")
    database.executemany("insert into gifs values (?, ?, ?, ?, ?)", csv.reader(open(sys.argv[1])))
"""
draw = random.Random(0)


def measure(bench: Bench) -> None:
    for size, users in bench.sizes(40, 400, 4000):
        folder = bench.folder / f"labels-{size}"
        simulate(folder, users)
        given = (folder / "gifs.csv", f"--videos={folder}/videos", f"--backbone=imported:{WIDTH}:0.5", "--no-cache")
        for command, other, script, options in (
            ("predict", "Floor: a cosine script", COSINE + PREDICT, [f"--out={folder}/ours.jsonl"]),
            ("evaluate", "Floor: a cosine script", COSINE + EVALUATE, []),
            ("train", "A plain loop", TRAIN, [f"--epochs={EPOCHS}", f"--patience={EPOCHS}", f"--out={folder}/model"]),
        ):
            times = (
                best_s(python, "-c", READ_USERS + script, folder),
                best_s(reelpick_command, command, *given, *options),
            )
            bench.add(f"`{command}`", "Command", other, size, *times)
    for size, videos in bench.sizes(10, 100, 1000):
        stores(bench, size, videos)


def simulate(folder: Path, users: int) -> None:
    (folder / "videos").mkdir(parents=True)
    for number in range(users // 4):
        rows = np.random.default_rng(number).standard_normal((2 * VIDEO_S, WIDTH), np.float32) / WIDTH**0.5
        np.save(folder / "videos" / f"{number}.npy", rows.astype(np.float16))
    lines = [
        f"{draw.randrange(users // 4)},{draw.randrange(VIDEO_S - 3)},3,{user},{gif == GIFS_EACH}"
        for user in range(users)
        for gif in range(GIFS_EACH + 1)
    ]
    (folder / "gifs.csv").write_text("\n".join(["youtubeId,start,duration,user_id,is_last", *lines]))


def stores(bench: Bench, size: str, videos: int) -> None:
    data, table, copy, back = (bench.folder / f"{name}-{size}" for name in ("store", "gifs", "copy", "backup"))
    stock_videos(Settings(data=str(data)), videos, VIDEO_S).database.close()
    lines = [f"{number // GIFS_EACH},{number},{draw.randrange(videos)},5,8" for number in range(20 * videos)]
    table.write_text("\n".join(["user_id,gif_id,video_id,start_s,end_s", *lines]))
    times = best_s(python, "-c", INSERT, table), best_s(reelpick_command, "backfill", "gifs", table, f"--data={data}")
    bench.add("`backfill`", "Command", "Floor: inserting the rows", size, *times)
    floor_s = best_s(lambda: subprocess.run(["sh", "-c", 'cp -r "$0" "$1" && sync -f "$1"', data, copy], check=True))
    for command, place in (("backup", data), ("restore", bench.folder / f"restored-{size}")):
        bench.add(
            f"`{command}`",
            "Command",
            "Floor: `cp` and `sync`",
            size,
            floor_s,
            best_s(reelpick_command, command, back, f"--data={place}"),
        )
