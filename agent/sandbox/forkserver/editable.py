"""Finds the editable installs that work by an import hook, and so do not show on `sys.path`."""

from __future__ import annotations

import sys


def redirection_tables() -> list[dict[str, str]]:
    """Returns the import hooks' own tables, which map a module's name to its folder or file."""
    tables = [
        module.MAPPING  # setuptools
        for name, module in sys.modules.items()
        if name.startswith("__editable__") and hasattr(module, "MAPPING")
    ]
    if "editables.redirector" in sys.modules:  # Hatch and PDM
        finder = sys.modules["editables.redirector"].RedirectingFinder
        tables.append(getattr(finder, "_redirections", {}))
    return tables
