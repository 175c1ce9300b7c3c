"""Takes the work that is the same for every project out of pytest's start."""

from __future__ import annotations

import importlib.metadata
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any


class ShortenPlugins:
    """Much of pytest's start goes to searching `dir()` of each plugin for hooks and fixtures.

    This takes the names that are plainly neither off those lists.
    """

    def pytest_plugin_registered(self, plugin: object) -> None:
        if isinstance(plugin, ModuleType) and "__dir__" not in vars(plugin):
            names = vars(plugin)
            plain = {name for name, value in names.items() if _is_plain(name, value)}
            names["__dir__"] = lambda: names.keys() - plain


def _is_plain(name: str, value: object) -> bool:
    if name.startswith("pytest_"):
        return False
    if isinstance(value, FunctionType):
        return not vars(value)  # hooks and older fixtures are functions with a mark
    return "fixture" not in type(value).__name__.lower()


def prepare_config() -> None:
    """Registers pytest's own plugins now. Each fork finds this object unused, and uses it once."""
    module: Any = sys.modules["_pytest.config"]
    original = module.get_config
    config = original()

    def get_config(args: list[str], plugins: list[object], **_: object) -> Any:
        module.get_config = original
        config.invocation_params = config.InvocationParams(
            args=args, plugins=plugins, dir=Path.cwd()
        )
        return config

    module.get_config = get_config


def remember_distributions() -> None:
    """pytest reads each installed package's metadata several times. It can't change under us."""
    original = importlib.metadata.distributions
    plugins = [
        _Remembered(found)
        for found in original()
        if any(point.group == "pytest11" for point in found.entry_points)
    ]
    known = set(sys.path)

    def distributions(**query: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__")  # noqa: SLF001
        if query or caller not in {"_pytest.config", "pluggy._manager"}:
            return original(**query)
        return [*original(path=[entry for entry in sys.path if entry not in known]), *plugins]

    importlib.metadata.distributions = distributions


class _Remembered:
    def __init__(self, distribution: importlib.metadata.Distribution) -> None:
        self._distribution = distribution

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._distribution, name)
        setattr(self, name, value)
        return value
