"""Which names select a test."""

from __future__ import annotations


def selectors_of(test: str) -> set[str]:
    """Its node id, its function without parameters, its classes, its file and its folders."""
    path, _, rest = test.partition("::")
    folders = path.split("/")
    scopes = rest.partition("[")[0].split("::") if rest else []
    return {
        test,
        *("/".join(folders[: depth + 1]) for depth in range(len(folders))),
        *("::".join([path, *scopes[: depth + 1]]) for depth in range(len(scopes))),
    }
