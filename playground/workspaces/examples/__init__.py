"""The examples: one TOML file each, in the order of their names."""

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


@cache
def examples() -> dict[str, Example]:
    return {
        path.stem.partition("-")[2]: Example(**tomllib.loads(path.read_text(encoding="utf-8")))
        for path in sorted(Path(__file__).parent.glob("*.toml"))
    }
