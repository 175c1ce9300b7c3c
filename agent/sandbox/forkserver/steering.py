"""The pytest plugin that picks the tests, and turns off the settings that suit only a terminal."""

from __future__ import annotations

import fnmatch
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .selection import selectors_of

DEFAULT_PATTERNS = ["test_*.py", "*_test.py"]
UNITTEST_PATTERN = "test*.py"
# The tests must run in this process, where the reporter sees them, and wait for nobody.
OVERRIDES = {
    "usepdb": False,
    "trace": False,
    "stepwise": False,
    "looponfail": False,  # xdist
    "numprocesses": 0,
    "dist": "no",
    "no_cov": True,  # it would fight over the tracer, and slow every run
    "no_cov_should_warn": False,
}


class Steering:
    def __init__(self, project: str, files: list[str], tests: list[str] | None) -> None:
        self._files = files
        self._tests = None if tests is None else set(tests)
        self._paths = {Path(project, test.partition("::")[0]) for test in tests or ()}
        self._on_the_way = {folder for path in self._paths for folder in path.parents}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        _override(early_config.known_args_namespace)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        _override(config.option)
        # pytest-asyncio says this to every project that has not heard of it.
        config.addinivalue_line(
            "filterwarnings", 'ignore:The configuration option "asyncio_default'
        )
        yield

    def pytest_configure(self, config: pytest.Config) -> None:
        """Finds `tests.py` as unittest would, in a project where pytest would find nothing."""
        names = [file.rpartition("/")[2] for file in self._files]
        found = any(fnmatch.filter(names, pattern) for pattern in DEFAULT_PATTERNS)
        if not found and config.getini("python_files") == DEFAULT_PATTERNS:
            config.addinivalue_line("python_files", UNITTEST_PATTERN)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Turns off the plugins that write notes for the next run, which would never see them."""
        for name in ("lfplugin", "nfplugin"):
            if session.config.pluginmanager.has_plugin(name):
                session.config.pluginmanager.unregister(name=name)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, Any, None]:
        """Runs a file that the suite leaves out if it is named, as `pytest FILE` would."""
        config = session.config
        named = sorted(path for path in self._paths if path.exists())
        if not config.option.pyargs and not all(_is_in_suite(config, path) for path in named):
            config.args[:] = map(str, named)
        yield

    # Naming the files on the command line would change which settings and conftest files pytest
    # reads. This way a narrowed run is always a part of the whole one.
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if self._tests is None or collection_path.name == "__init__.py":
            return None
        inside = not self._paths.isdisjoint((collection_path, *collection_path.parents))
        return None if inside or collection_path in self._on_the_way else True

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._tests is not None:
            items[:] = [item for item in items if self._tests & selectors_of(item.nodeid)]


def _is_in_suite(config: pytest.Config, path: Path) -> bool:
    starts = [Path(argument.partition("::")[0]).resolve() for argument in config.args]
    if not any(path.is_relative_to(start) or start.is_relative_to(path) for start in starts):
        return False
    if path.suffix != ".py" or path in starts or config.getoption("doctestmodules", False):
        return True
    return path.name == "conftest.py" or any(map(path.match, config.getini("python_files")))


def _override(options: Any) -> None:
    for name, value in OVERRIDES.items():
        if hasattr(options, name):
            setattr(options, name, value)
