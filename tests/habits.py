"""Simulated users whom only training can understand: each cuts one topic, and next wants a different, fixed one."""

import numpy as np

import reelpick
from reelpick.pipelines.datasets import read_labels
from reelpick.pipelines.materials import Materials, find_videos
from reelpick.pipelines.training.shards import write_shard

TOPICS, WIDTH, SCENE_STEPS = 6, 32, 16
BACKBONE = f"imported:{WIDTH}:0.5"


def simulate(folder):
    random, orders = np.random.default_rng(0), []
    (folder / "videos").mkdir()
    topics = random.normal(size=(TOPICS, WIDTH))
    for number in range(12):
        orders.append(random.permutation(TOPICS)[: TOPICS - number % 3].tolist())
        steps = topics[orders[-1]].repeat(SCENE_STEPS, 0)
        np.save(folder / "videos" / f"v{number}.npy", steps + 0.3 * random.normal(size=steps.shape))

    def row(user, topic, is_last):
        video = random.choice([number for number, order in enumerate(orders) if topic in order])
        return f"v{video},{orders[video].index(topic) * 8},8,{user},{len(orders[video]) * 8},{is_last}"

    for name, count in (("training", 125), ("validation", 24)):
        rows = ["youtubeId,start,duration,user_id,video_duration,is_last"]
        for user in range(count):
            rows += [row(f"{name}{user}", user % TOPICS, False) for _ in range(1 + user % 4)]
            rows.append(row(f"{name}{user}", (user + 1) % TOPICS, True))
        (folder / f"{name}.csv").write_text("\n".join(rows))

    detector = reelpick.Detector(backbone=BACKBONE, cache=False)
    for name in ("training", "validation"):
        data = read_labels(folder / f"{name}.csv")
        unlabelled = [detector.features(folder / "videos" / "v0.npy")]
        write_shard(folder / name, data, Materials(find_videos(folder / "videos", data), detector.features), unlabelled)
    return detector.extractor.spec
