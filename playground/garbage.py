"""Keeps Python's garbage collector out of a program's start and exit, where it frees nothing."""

import atexit
import gc

USUAL_THRESHOLD = gc.get_threshold()[0]
STARTING_THRESHOLD = 100_000  # new objects between two collections


def collect_rarely() -> None:
    """Call this before the large imports, which the collector would walk again and again.

    A command that never calls `collect_as_usual` still collects, at this higher threshold.
    """
    gc.set_threshold(STARTING_THRESHOLD)
    atexit.register(gc.freeze)


def collect_as_usual() -> None:
    """Call this when a server has started. What it has loaded is never walked again."""
    gc.freeze()  # or each full collection would walk all of Django, while every socket waits
    gc.set_threshold(USUAL_THRESHOLD)
