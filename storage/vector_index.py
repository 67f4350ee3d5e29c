"""Nearest neighbours by inner product in FAISS: exact while small, then approximate, with no pause as it grows."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Ids = NDArray[np.int64]

EXACT_UP_TO = 20_000
_REGROW_AT = 4  # Times the size that its lists were made for.
_COPIED_AT_ONCE = 2048
_SAMPLES_FOR_EACH_LIST = 30
_MOST_ON_GPU = 2048  # Neighbours that a GPU can be asked for.


def gpu_copier() -> Callable[[Any], Any] | None:
    """Return what copies an index onto the GPU, or None where FAISS sees no GPU."""
    return _GpuIndex if faiss.get_num_gpus() else None


class _GpuIndex:
    """A copy of an index on the GPU.

    All copies share one `StandardGpuResources`, since each of those reserves over a gigabyte of the GPU's memory.
    That object is not thread-safe, so copies are made, searched and freed one at a time.
    """

    _lock = threading.RLock()  # Garbage collection may free one copy in the thread that is using another.
    _resources: Any = None

    def __init__(self, index: Any) -> None:
        self.ntotal = index.ntotal
        with self._lock:
            _GpuIndex._resources = _GpuIndex._resources or faiss.StandardGpuResources()
            self._copy = faiss.index_cpu_to_gpu(self._resources, 0, index)

    def search(self, queries: Vectors, count: int) -> Any:
        with self._lock:
            return self._copy.search(queries, count)

    def __del__(self) -> None:
        with self._lock:
            self._copy = None


class VectorIndex:
    """An inverted file. With one list it searches exactly, and unlike a flat index it removes in constant time."""

    def __init__(
        self, width: int, probes: int, exact_up_to: int = EXACT_UP_TO, copier: Callable[[Any], Any] | None = None
    ) -> None:
        """`copier` copies an index onto a GPU."""
        self._width, self._probes, self._copier = width, probes, copier
        self._lock = threading.Lock()
        self._index, self._capacity = _inverted(np.zeros((1, width), np.float32), 1), exact_up_to
        self._ids: set[int] = set()
        self._changed: set[int] | None = None  # While a larger index is being filled.
        self._mirror: _Mirror | None = None

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def is_exact(self) -> bool:
        return bool(self._index.nlist == 1)

    def change(self, removed: Sequence[int], added: Sequence[int], vectors: Vectors) -> None:
        """An id that is added takes the place of any that is there."""
        with self._lock:
            gone = self._ids.intersection([*removed, *added])
            _replace(self._index, gone, added, vectors)
            self._ids -= gone
            self._ids.update(added)
            if self._changed is not None:
                self._changed.update(gone, added)
            if self._mirror:
                self._mirror.change(gone, added, vectors)

    def vectors(self, ids: Sequence[int]) -> Vectors:
        """Zeros for an id that is not there."""
        with self._lock:
            if self._ids.issuperset(ids):
                return _read(self._index, ids)
            found, places = (
                np.zeros((len(ids), self._width), np.float32),
                [i for i, n in enumerate(ids) if n in self._ids],
            )
            found[places] = _read(self._index, [ids[place] for place in places])
            return found

    def search(self, queries: Vectors, count: int) -> tuple[Vectors, Ids]:
        """Inner products and ids, best first for each query. Where there are too few, the id is -1."""
        with self._lock:
            found: tuple[Vectors, Ids] = (self._mirror and self._mirror.search(queries, count)) or self._index.search(
                queries, count
            )
        return found

    def maintain(self) -> None:
        """Slow at times, so for one background thread. Searches and changes go on meanwhile."""
        if len(self) > self._capacity:
            self._grow()
        if self._copier and self._ids and not (self._mirror and self._mirror.is_worth_keeping):
            with self._lock:
                self._mirror = None  # To free the GPU's memory first.
                self._mirror = _Mirror(self._copier(self._index), self._width)

    def _grow(self) -> None:
        with self._lock:
            ids, self._changed = list(self._ids), set()
        lists = round(2 * math.sqrt(len(ids)))
        sample = np.random.default_rng(0).permutation(ids)[: _SAMPLES_FOR_EACH_LIST * lists].tolist()
        pages = [self.vectors(sample[at : at + _COPIED_AT_ONCE]) for at in range(0, len(sample), _COPIED_AT_ONCE)]
        means = faiss.Kmeans(self._width, lists, niter=6, spherical=True, min_points_per_centroid=1)
        means.train(np.concatenate(pages))
        larger = _inverted(means.centroids, self._probes)
        for at in range(0, len(ids), _COPIED_AT_ONCE):
            _replace(larger, set(), page := ids[at : at + _COPIED_AT_ONCE], self.vectors(page))
        copied = set(ids)
        while True:  # What changed meanwhile, until there is little enough to do under the lock.
            with self._lock:
                changed = [self._changed.pop() for _ in range(min(len(self._changed), _COPIED_AT_ONCE))]
                present = [number for number in changed if number in self._ids]
                vectors = _read(self._index, present)
                if len(changed) < 64:
                    _replace(larger, copied.intersection(changed), present, vectors)
                    smaller, self._index, self._changed, self._mirror = self._index, larger, None, None
                    self._capacity = _REGROW_AT * len(ids)
                    break
            _replace(larger, copied.intersection(changed), present, vectors)
            copied.difference_update(changed)
            copied.update(present)
        smaller.reset()  # Which frees its memory without holding the interpreter's lock.


class _Mirror:
    """A GPU's index cannot remove. So its outdated entries are passed over, and their new values are kept beside it."""

    def __init__(self, frozen: Any, width: int) -> None:
        self._frozen, self._recent = frozen, _inverted(np.zeros((1, width), np.float32), 1)
        self._outdated: set[int] = set()

    @property
    def is_worth_keeping(self) -> bool:
        return bool(len(self._outdated) <= 100 + self._frozen.ntotal // 50)

    def change(self, gone: set[int], added: Sequence[int], vectors: Vectors) -> None:
        _replace(self._recent, gone & self._outdated, added, vectors)
        self._outdated.update(gone, added)

    def search(self, queries: Vectors, count: int) -> tuple[Vectors, Ids] | None:
        """None if too many of the nearest are outdated to be sure of the answer."""
        if (asked := 2 * count + 32) > _MOST_ON_GPU:
            return None
        products, ids = self._frozen.search(queries, asked)
        outdated = np.array([[number in self._outdated for number in row] for row in ids.tolist()])
        if (outdated.sum(1) > asked - count).any():
            return None
        products[outdated], ids[outdated] = -np.inf, -1
        products, ids = (
            np.hstack(pair) for pair in zip((products, ids), self._recent.search(queries, count), strict=True)
        )
        best = np.argsort(-products, 1, kind="stable")[:, :count]
        return np.take_along_axis(products, best, 1), np.take_along_axis(ids, best, 1)


def _inverted(centres: Vectors, probes: int) -> Any:
    lists = faiss.IndexFlatIP(centres.shape[1])
    lists.add(centres)
    index = faiss.IndexIVFFlat(lists, centres.shape[1], len(centres), faiss.METRIC_INNER_PRODUCT)
    index.set_direct_map_type(faiss.DirectMap.Hashtable)
    index.nprobe = probes
    return index


def _replace(index: Any, gone: set[int], added: Sequence[int], vectors: Vectors) -> None:
    """Adding an id that is there already would duplicate it, so `gone` must hold those."""
    if gone:
        numbers = np.fromiter(gone, np.int64)
        index.remove_ids(faiss.IDSelectorArray(len(numbers), faiss.swig_ptr(numbers)))
    if len(added):
        index.add_with_ids(vectors, np.array(added, np.int64))


def _read(index: Any, ids: Sequence[int]) -> Vectors:
    vectors: Vectors = index.reconstruct_batch(np.array(ids, np.int64))
    return vectors
