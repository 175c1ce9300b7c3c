"""A least-recently-used cache that is limited by the size of its values."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """Drops the entries that were put longest ago. Any thread may use the cache."""

    def __init__(self, capacity: int) -> None:
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._room, self._lock = capacity, threading.Lock()

    def get(self, key: Key) -> Value | None:
        return self._entries.get(key, (None, 0))[0]

    def put(self, key: Key, value: Value, size: int = 1) -> None:
        with self._lock:
            self._room += self._entries.pop(key, (None, 0))[1] - size
            self._entries[key] = value, size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
