"""Makes the project's modules come from the copy, and not from the original or the preload."""

from __future__ import annotations

import importlib
import os
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from .editable import redirection_tables
from .setup import Setup

STARTUP = Path(__file__).with_name("startup")
# A fresh interpreter has these before it looks at any project.
ALWAYS_LOADED = {
    "__main__",
    "abc",
    "codecs",
    "encodings",
    "genericpath",
    "io",
    "os",
    "site",
    "stat",
}


def point_at_copy(setup: Setup) -> None:
    """Rewrites what editable installs have set up, and drops what a run could not read."""

    def moved(path: str) -> str:
        real = Path(path).resolve()
        installed = any(real.is_relative_to(folder) for folder in setup.readable)
        if setup.original and real.is_relative_to(setup.original) and not installed:
            return str(setup.project / real.relative_to(setup.original))
        return path

    def usable(path: str) -> bool:
        folders = (setup.project, *setup.readable)
        return not path.startswith("/") or any(map(Path(path).resolve().is_relative_to, folders))

    sys.path[:] = filter(usable, map(moved, sys.path))
    for table in redirection_tables():
        table.update({name: moved(path) for name, path in table.items()})
    for name, module in sys.modules.items():
        if name.startswith("__editable__"):
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(moved, paths)


def project_folders(setup: Setup) -> list[Path]:
    """Returns where `python -m pytest` would find the project's modules once it was installed."""
    project = Path(setup.project)
    folders = [project.parent if "__init__.py" in setup.entries else project]
    folders += [project / folder for folder in setup.import_folders if folder != "."]
    if "src/__init__.py" not in setup.entries:
        folders.append(project / "src")
    return list(dict.fromkeys(folders))


def module_names(folders: list[Path], files: Iterable[str]) -> set[str]:
    """Returns the top-level modules and packages that `files` make in `folders`."""
    tops = set(map(str, folders))
    names = set()
    for file in files:
        if file.endswith(".py"):
            folder, _, name = file[:-3].removesuffix("/__init__").rpartition("/")
            if folder in tops:
                names.add(name)
    return names


def is_standard(name: str) -> bool:
    library = sysconfig.get_path("stdlib")
    found = PathFinder.find_spec(name, [library, f"{library}/lib-dynload"])
    return found is not None or name in sys.builtin_module_names


def enter_project(setup: Setup) -> None:
    """Puts the copy on the import path of this process, and of any Python that it starts."""
    folders = [folder for folder in project_folders(setup) if folder.is_dir()]
    first = list(map(str, folders))
    sys.path[:] = dict.fromkeys([*first, *sys.path, setup.project])
    os.environ["PYTHONPATH"] = os.pathsep.join(
        first if setup.namespaces else [*first, str(STARTUP)]
    )
    importlib.invalidate_caches()
    files = [
        str(f) for folder in folders for p in ("*.py", "*/__init__.py") for f in folder.glob(p)
    ]
    taken = module_names(folders, files).intersection(sys.modules)
    taken -= {*ALWAYS_LOADED, *sys.builtin_module_names}
    if taken:
        for name in [name for name in sys.modules if name.partition(".")[0] in taken]:
            del sys.modules[name]
