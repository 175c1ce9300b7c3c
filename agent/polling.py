"""Polls in a background thread while the calling thread waits for the model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def polling(look: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `look` from a thread at intervals of `seconds` during the block, and never after."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(seconds):
            look()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
