"""Spread a stream of work over threads, keeping its order and bounding its memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from queue import Queue
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_RESULTS_AHEAD = 128


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    work: Callable[[Job], Iterable[Result]], jobs: Iterable[Job], threads: int, stopped: threading.Event | None = None
) -> Generator[Result, None, None]:
    """All the results of the first job, then of the second, and so on, while later jobs run ahead.

    `stopped` is set once no more are wanted, for long work to look at.
    """
    stopped = stopped or threading.Event()
    running: deque[tuple[Future[None], Queue[tuple[Result] | None]]] = deque()

    def run(job: Job, results: "Queue[tuple[Result] | None]") -> None:
        try:
            for result in () if stopped.is_set() else work(job):
                results.put((result,))
                if stopped.is_set():
                    break
        finally:
            results.put(None)

    jobs = iter(jobs)
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                for job in islice(jobs, 2 * threads - len(running)):
                    results: Queue[tuple[Result] | None] = Queue(_RESULTS_AHEAD)
                    running.append((pool.submit(run, job, results), results))
                if not running:
                    return
                for (result,) in iter(running[0][1].get, None):
                    yield result
                running.popleft()[0].result()
        finally:
            stopped.set()
            for _, results in running:  # Unblock each job, and wait for it to notice.
                deque(iter(results.get, None), maxlen=0)
