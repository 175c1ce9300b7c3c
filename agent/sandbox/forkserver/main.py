"""Loads this folder as a package, under a name that no project uses, and starts serving."""

import gc
import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE = "_hotloop_forkserver"

if __name__ == "__main__":
    gc.disable()  # until pytest is loaded
    del sys.path[0]  # this folder, whose modules a project must not find by their plain names
    spec = importlib.util.spec_from_file_location(PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.supervisor").serve()
