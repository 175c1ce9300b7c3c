"""The examples: one TOML file each, in the order of their names."""

import shutil
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Example:
    title: str
    kind: str
    summary: str
    task: str  # empty where the task is to make the tests pass
    files: dict[str, str]  # the first is the one to open
    needs: str = ""  # a program that the server must have


@cache
def examples() -> dict[str, Example]:
    """Returns the examples that this server can run, by name."""
    found = {
        path.stem.partition("-")[2]: Example(**tomllib.loads(path.read_text(encoding="utf-8")))
        for path in sorted(Path(__file__).parent.glob("*.toml"))
    }
    return {name: one for name, one in found.items() if not one.needs or shutil.which(one.needs)}
