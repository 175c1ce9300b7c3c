"""Tells which names on pytest's command line would select a test."""

from __future__ import annotations


def selectors_of(test: str) -> set[str]:
    """Returns a test's id, and the ids of its function, its classes, its file and its folders."""
    path, _, rest = test.partition("::")
    folders = path.split("/")
    scopes = rest.partition("[")[0].split("::") if rest else []
    return {
        test,
        *("/".join(folders[: depth + 1]) for depth in range(len(folders))),
        *("::".join([path, *scopes[: depth + 1]]) for depth in range(len(scopes))),
    }
