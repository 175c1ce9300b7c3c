"""Finds Hotloop's `agent`, `inference` and `playground`, but only when nothing else has the name.

On `sys.path` they would hide a user's own folder of that name, if it has no `__init__.py`, and
would share files with other distributions. Python imports this at start-up, through hotloop.pth.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_FOLDER = os.path.join(os.path.dirname(__file__), "hotloop", "_server")  # noqa: PTH118, PTH120


class LastResort:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        ours = name in ("agent", "inference", "playground")
        return PathFinder.find_spec(name, [_FOLDER]) if ours else None


sys.meta_path.append(LastResort)
