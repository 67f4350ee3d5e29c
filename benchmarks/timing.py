"""Wall-clock time of a call."""

import time
from collections.abc import Callable


def times_s(work: Callable[..., object], *arguments: object, repeats: int = 1) -> list[float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return times


def best_s(work: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    return min(times_s(work, *arguments, repeats=repeats))
