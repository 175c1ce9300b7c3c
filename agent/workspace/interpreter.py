"""Finds the Python that has a project's dependencies, without running anything."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

USUAL_NAMES = (".venv", "venv", "env", ".env", ".pixi/envs/default")


def find_interpreter(folder: Path) -> Path:
    """Returns the Python of the project's environment, else the active one's, else Hotloop's."""
    found = (environment / "bin" / "python" for environment in _environments(folder))
    return next((python for python in found if os.access(python, os.X_OK)), Path(sys.executable))


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _environments(folder: Path) -> Iterator[Path]:
    yield from filter(is_environment, (folder / name for name in USUAL_NAMES))
    yield from filter(is_environment, sorted(folder.iterdir()))
    # A package in a larger repository often shares the environment at its top.
    lineage = [folder, *folder.parents]
    top = next((n for n, above in enumerate(lineage) if os.path.lexists(above / ".git")), 0)
    for above in lineage[1 : top + 1]:
        yield from filter(is_environment, (above / name for name in USUAL_NAMES))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if active := os.environ.get(variable):
            yield Path(active)
