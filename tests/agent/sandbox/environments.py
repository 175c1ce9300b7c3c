"""Small Python environments, made by copying the packages that run these tests."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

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


def site_packages(folder):
    return next(folder.glob("lib/python*/site-packages"))
