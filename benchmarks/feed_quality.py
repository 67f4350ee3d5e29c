"""The feed's ranking against popularity and against the cosine to the mean history. It starts no Ray.

The footage is real and the users are simulated. Each likes one to three activities, and one GIF in five is of anything.
Histories come from half of each activity's clips, and the other half is the catalogue, where a clip of a liked activity
is relevant. Further users cut from the catalogue, which is what makes a clip popular. Seed 0 is for development.
"""

import argparse
import random
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import reelpick
from reelpick.pipelines.download import Downloader
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.ingest import Ingester
from reelpick.pipelines.promotion import adopt_options
from reelpick.schemas.events import GifCreated, VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.storage.store import Store

HISTORY_LENGTHS = (4, 5, 6, 7, 9, 11, 13, 17, 26, 56)  # Deciles of PHD-GIFs' test users.
USERS, TOP = 400, 10


def simulate(store: Store, clips: Path, draw: random.Random, detector: reelpick.Detector) -> dict[str, list[str]]:
    """Each test user's liked activities. A video's id is its activity, a space, and its name."""
    past, catalogue, uploads = [], [], []
    for activity in sorted(clips.iterdir()):
        for place, path in enumerate(draw.sample(paths := sorted(activity.iterdir()), len(paths))):
            (catalogue if place % 2 else past).append(name := f"{activity.name} {path.stem}")
            uploads.append(VideoUploaded(video_id=name, uri=str(path.resolve()), recommendable=bool(place % 2)))
    store.videos.apply(uploads)
    editions, cached = (
        Editions(store),
        SimpleNamespace(spec=detector.extractor.spec, extract=lambda p, _: detector.features(p)),
    )
    downloader, ingester = (
        Downloader(store, Fetcher([str(clips.resolve())])),
        Ingester(store, editions, lambda _: cached),
    )
    while job := store.jobs.claim_download():
        downloader.run(job)
        ingester.process_next()
    rows, tastes = store.videos.get_many(past + catalogue), {}
    for user, seen in [(f"test{n}", past) for n in range(USERS)] + [
        (f"other{n}", catalogue) for n in range(USERS // 2)
    ]:
        tastes[user], gifs = draw.sample(sorted({name.split()[0] for name in seen}), draw.randint(1, 3)), []
        for number in range(draw.choice(HISTORY_LENGTHS)):
            stray = draw.random() < 0.2
            video = draw.choice([name for name in seen if stray or name.split()[0] in tastes[user]])
            length_s = min(draw.uniform(2, 4), rows[video].duration_s)
            start_s = draw.uniform(0, rows[video].duration_s - length_s)
            gifs.append(
                GifCreated(user_id=user, gif_id=str(number), video_id=video, start_s=start_s, end_s=start_s + length_s)
            )
        apply_events(store, editions, gifs)
    return {user: liked for user, liked in tastes.items() if user.startswith("test")}


def measure(store: Store, tastes: dict[str, list[str]]) -> dict[str, np.ndarray]:
    """Recall and nDCG for each method and user."""
    edition, offered = Editions(store).live(), [row for row in store.videos.latest(10_000) if row.recommendable]
    edition.scenes.catch_up()
    names = {row.number: row.video_id for row in offered}
    means = {row.video_id: edition.catalogue.features(row.content).pool() for row in offered}
    cutters = Counter(video for _, video in {(gif.user_id, gif.video_id) for gif in store.users.usable_gifs()})
    figures, discounts = {}, 1 / np.log2(np.arange(TOP) + 2)
    for user, liked in tastes.items():
        viewer = edition.histories.viewer(user, store.encodings.look_up(user))
        mean, relevant = viewer.vectors.mean(0), sum(name.split()[0] in liked for name in means)
        rankings = {
            "Popularity": sorted(means, key=lambda name: -cutters[name]),
            "Cosine to the mean history": sorted(means, key=lambda name, mean=mean: -means[name] @ mean),
            "reelpick": [names[number] for number in edition.recommender.rank(viewer)],
        }
        for method, ranking in rankings.items():
            hits = np.array([name.split()[0] in liked for name in ranking[:TOP]])
            figures.setdefault(method, []).append(
                (hits.sum() / relevant, hits @ discounts / discounts[:relevant].sum())
            )
    return {method: 100 * np.array(rows) for method, rows in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, help="a folder of clips for each activity")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options, detector = parser.parse_args(), reelpick.Detector()
    print("| Seed | Method | Recall@10 | nDCG@10 |\n|--:|---|--:|--:|")
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            adopt_options(store := Store.create(Settings(data=folder)), Settings())
            figures = measure(store, simulate(store, options.clips, random.Random(seed), detector))
        for method, rows in figures.items():
            print(f"| {seed} | {method} | {rows[:, 0].mean():.1f} | {rows[:, 1].mean():.1f} |", flush=True)


if __name__ == "__main__":
    main()
