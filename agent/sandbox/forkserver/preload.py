"""Does once what every run would do: loads pytest and its plugins, and fills their caches."""

from __future__ import annotations

import gc
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path

from . import imports, pytest_startup
from .setup import Setup

WARM_UP = "test_hotloop_warm_up"
SOURCE = "def test_passes(): pass\ndef test_fails(): assert [1] == [2]\n"


class KeepProjectOut:
    """Puts off until the run any import of the project by pytest or a plugin, as of `packaging`."""

    def __init__(self, setup: Setup) -> None:
        files = (f"{setup.project}/{path}" for path in setup.entries)
        names = imports.module_names(imports.project_folders(setup), files)
        self._names = {name for name in names if not imports.is_standard(name)}

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            raise LookupError(name)  # not ImportError, which a library would take for an answer


def preload(setup: Setup) -> None:
    sys.argv[:] = ["pytest"]
    imports.point_at_copy(setup)
    if not setup.namespaces:
        runpy.run_path(str(imports.STARTUP / "sitecustomize.py"))
    guard = KeepProjectOut(setup)
    sys.meta_path.insert(0, guard)
    # Whatever goes wrong here is left for the run, which does it again and reports it.
    with suppress(Exception, SystemExit):
        _warm_up(setup)
    sys.meta_path.remove(guard)
    sys.modules.pop(WARM_UP, None)
    os.chdir("/")
    gc.collect()
    gc.freeze()  # a run's collections then neither scan nor copy these pages
    gc.enable()


def _warm_up(setup: Setup) -> None:
    from .plugin import pytest_main

    os.chdir(setup.project)
    Path(f"{WARM_UP}.py").write_text(SOURCE)
    path, variables = sys.path[:], dict(os.environ)
    pytest_startup.remember_distributions()
    try:
        pytest_main(setup.project, ["--tb=short"], [pytest_startup.ShortenPlugins()])
        pytest_startup.prepare_config()
    finally:
        sys.path[:] = path
        os.environ.clear()
        os.environ.update(variables)
