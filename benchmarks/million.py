"""The z_h index with a million users, in clusters, against FAISS's exact search. It starts no Ray."""

import argparse
import statistics
import tempfile
import threading
import time

import faiss
import numpy as np
import psutil
from sqlalchemy import insert

from reelpick.schemas.settings import Settings
from reelpick.storage.index import UserIndex
from reelpick.storage.store import Store
from reelpick.storage.tables import encodings

WIDTH, TOPICS, PAGE, QUERIES = 768, 2000, 10_000, 200


def simulate(random: np.random.Generator, topics: np.ndarray, count: int) -> np.ndarray:
    """Each z_h blends one to three topics, and has noise of half a topic's length."""
    weights = random.random((count, 3), np.float32) * (np.arange(3) <= random.integers(3, size=(count, 1)))
    blend = np.einsum(
        "uk,ukw->uw",
        weights / np.linalg.norm(weights, axis=1, keepdims=True),
        topics[random.integers(TOPICS, size=(count, 3))],
    )
    vectors = blend + 0.5 * random.standard_normal((count, WIDTH), np.float32) / WIDTH**0.5
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def milliseconds(work, arguments) -> list[float]:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        work(argument)
        times.append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1, help="0 is for development")
    options = parser.parse_args()
    random, exact = np.random.default_rng(options.seed), faiss.IndexFlatIP(WIDTH)
    topics = random.standard_normal((TOPICS, WIDTH), np.float32) / WIDTH**0.5
    queries = simulate(random, topics, QUERIES)
    with tempfile.TemporaryDirectory() as folder:
        store = Store.create(Settings(data=folder))
        for first in range(0, options.users, PAGE):
            exact.add(vectors := simulate(random, topics, PAGE))
            with store.database.write() as (connection, tick):
                common = {"edition": 1, "revision": 1, "written_tick": tick}
                connection.execute(
                    insert(encodings),
                    [common | {"user_number": n, "z_h": v.tobytes()} for n, v in enumerate(vectors, first)],
                )
        truth = exact.search(queries, 10)[1]
        exact_ms = statistics.median(milliseconds(lambda query: exact.search(query[None], 10), queries[:20]))
        exact = None  # To free its memory.

        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        index = UserIndex(store.database, 1, WIDTH)
        index.catch_up()
        print(f"restart: exact answers after {time.perf_counter() - start:.0f} s", flush=True)
        growing, waits, peak = threading.Thread(target=index.vectors.maintain), [], 0
        growing.start()
        while growing.is_alive():
            waits += milliseconds(lambda query: index.vectors.search(query[None], 10), queries[:1])
            peak = max(peak, psutil.Process().memory_info().rss - before)
            growing.join(2)
        grown_s, held = time.perf_counter() - start, psutil.Process().memory_info().rss - before
        print(f"approximate after {grown_s:.0f} s; the slowest search meanwhile took {max(waits):.0f} ms")
        print(f"memory: {held / 2**30:.1f} GiB, and {peak / 2**30:.1f} while it grew")

    search = index.vectors.search
    recall = np.mean(
        [len(set(search(query[None], 10)[1][0]) & set(best)) / 10 for query, best in zip(queries, truth, strict=True)]
    )
    ours_ms = statistics.median(milliseconds(lambda query: search(query[None], 10), queries))
    print(f"recall@10 {recall:.3f}; {ours_ms:.1f} ms against {exact_ms:.0f} ms, {exact_ms / ours_ms:.0f}x")
    changes = zip(random.integers(options.users, size=2000).tolist(), simulate(random, topics, 2000), strict=True)
    median, worst = np.percentile(
        milliseconds(lambda change: index.vectors.change([], [change[0]], change[1][None]), changes), [50, 99]
    )
    print(f"an update: median {median:.2f} ms, p99 {worst:.2f} ms")


if __name__ == "__main__":
    main()
