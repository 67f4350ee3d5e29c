"""What a replica keeps in memory, within a bound, and forgets when it is erased."""

import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Generic, TypeVar

from cachetools import Cache, LRUCache

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


# Set by a caller who must not be kept waiting, and would rather start again on a thread that may be.
HURRIED = ContextVar("hurried", default=False)


class NotInMemoryError(Exception):
    """Only a `HURRIED` caller sees this."""


def before_slow_work() -> None:
    if HURRIED.get():
        raise NotInMemoryError


class Memo(Generic[Key, Value]):
    def __init__(self, most_bytes: int, size: Callable[[Value], int]) -> None:
        self._entries: LRUCache[Key, Value] = LRUCache(most_bytes, size)
        self._lock = threading.Lock()

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        if (value := self.peek(key)) is not None:
            return value
        before_slow_work()
        return self.put(key, make())

    def peek(self, key: Key) -> Value | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Key, value: Value) -> Value:
        with self._lock, suppress(ValueError):  # It is larger than the bound.
            self._entries[key] = value
        return value

    def items(self) -> dict[Key, Value]:
        """Without counting as a use of them."""
        with self._lock:
            return {key: Cache.__getitem__(self._entries, key) for key in self._entries}

    def keep_only(self, current: Callable[[list[Key]], Iterable[Key]]) -> None:
        """`current` says which of some keys still hold."""
        with self._lock:
            keys = list(self._entries)
        for start in range(0, len(keys), 2000):
            outdated = set(page := keys[start : start + 2000]).difference(current(page))
            with self._lock:
                for key in outdated:
                    self._entries.pop(key, None)
