"""How well the popularity tally predicts real people's next choice, before and after a few accounts flood it.

    python benchmarks/popularity.py TRAINING.csv VALIDATION.csv

Both files have `user_id` and `video_id`. Each training row becomes a GIF. They have no times, so are shuffled.
"""

import argparse
import csv
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from sqlalchemy import update
from timing import best_s

from reelpick.schemas.events import GifCreated, VideoUploaded
from reelpick.schemas.limits import FEED_DEPTH, MAX_HISTORY
from reelpick.schemas.settings import Settings
from reelpick.storage import tables
from reelpick.storage.store import Store

TOP, FLOODERS = 20, 5

Choices = list[tuple[str, str]]  # Each is a user and a video.


def read_choices(path: Path) -> Choices:
    with path.open(newline="") as file:
        return [(row["user_id"], row["video_id"]) for row in csv.DictReader(file)]


def add_gifs(store: Store, choices: Choices, first_second: int) -> None:
    gifs = [
        GifCreated(user_id=user, gif_id=str(second), video_id=video, start_s=0, end_s=1, created_at=second)
        for second, (user, video) in enumerate(choices, first_second)
    ]
    for start in range(0, len(gifs), 2000):
        store.users.apply(gifs[start : start + 2000])


def recall(ranking: list[str], training: Choices, validation: Choices) -> float:
    """The percentage of next choices that are among the first 20 videos which their user had not chosen yet."""
    seen = defaultdict(set)
    for user, video in training:
        seen[user].add(video)
    hits = sum(video in [each for each in ranking if each not in seen[user]][:TOP] for user, video in validation)
    return 100 * hits / len(validation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path)
    parser.add_argument("validation", type=Path)
    options = parser.parse_args()
    training, validation = read_choices(options.training), read_choices(options.validation)
    random.Random(0).shuffle(training)
    by_count = [video for video, _ in Counter(video for _, video in training).most_common()]
    print(f"counting every row: Recall@{TOP} {recall(by_count[:FEED_DEPTH], training, validation):.2f}")

    with tempfile.TemporaryDirectory() as folder:
        store = Store.create(Settings(data=folder))
        store.videos.apply(VideoUploaded(video_id=video, recommendable=True) for video in sorted(by_count))
        with store.database.write() as (connection, _):
            connection.execute(update(tables.videos).values(status="ready", duration_s=10))

        def report(name: str) -> None:
            videos = store.videos.by_number(numbers := store.crowds.most_voted(FEED_DEPTH))
            ranking = [videos[number].video_id for number in numbers]
            time_ms = 1000 * best_s(store.crowds.most_voted, FEED_DEPTH, repeats=5)
            print(f"{name}: Recall@{TOP} {recall(ranking, training, validation):.2f}, in {time_ms:.0f} ms")

        add_gifs(store, training, 0)
        report("the tally")
        obscure = by_count[-TOP:]
        flood = [(f"flooder {n % FLOODERS}", obscure[n // FLOODERS % TOP]) for n in range(FLOODERS * MAX_HISTORY)]
        add_gifs(store, flood, len(training))
        report(f"after {FLOODERS} simulated accounts make {len(flood):,} GIFs of the least chosen videos")


if __name__ == "__main__":
    main()
