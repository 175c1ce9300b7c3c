"""Small Python environments, made by copying the packages that run these tests."""

import atexit
import compileall
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from agent.sandbox.environment import FORKSERVER

PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")


def make_environment(folder, python, packages=PYTEST):
    """Returns its interpreter."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    for name in packages:
        source = Path(importlib.util.find_spec(name).origin)
        if source.name == "__init__.py":
            shutil.copytree(source.parent, site_packages(folder) / name)
        else:
            shutil.copy(source, site_packages(folder))
    return folder / "bin" / "python"


@cache
def plain_python():
    """An environment with pytest and none of our plugins, in which a sandbox does half the work."""
    compileall.compile_dir(FORKSERVER, quiet=2)  # as pip does, since a sandbox writes no bytecode
    folder = Path(tempfile.mkdtemp(prefix="hotloop-environment-"))
    folder.chmod(0o755)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return make_environment(folder, sys.executable)


def site_packages(folder):
    return next(folder.glob("lib/python*/site-packages"))
