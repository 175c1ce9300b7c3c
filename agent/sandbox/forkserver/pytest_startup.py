"""Takes the work that is the same for every project out of pytest's start."""

from __future__ import annotations

import importlib.metadata
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any


class ShortenPlugins:
    """Takes the names that are plainly no hooks or fixtures out of each plugin's `dir()`.

    Much of pytest's start goes to searching those lists.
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
    """Builds pytest's config with its own plugins now, so each fork has an unused one to use."""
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
    """Caches the installed packages' metadata, which pytest reads often and which can't change."""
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
