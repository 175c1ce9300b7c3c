"""Reads a checkpoint's JSON files, with errors that name the file and the field."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from inference.errors import InferenceError


def damaged(path: Path, problem: str) -> InferenceError:
    return InferenceError("invalid_checkpoint", f"{path} {problem}")


def unsupported(what: str, advice: str) -> InferenceError:
    return InferenceError("unsupported_model", f"Hotloop doesn't support {what}. {advice}")


def read_text(path: Path) -> str:
    """Reads a text file, even if an editor on Windows added a byte order mark or saved UTF-16."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except FileNotFoundError:
        raise damaged(path, "is missing. Copy or download the whole checkpoint.") from None
    except OSError as error:
        raise damaged(path, f"can't be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise damaged(path, "is not UTF-8 text. Save it as UTF-8, or download it again.") from None


@dataclass(frozen=True)
class Settings:
    """A JSON object. A null counts as absent, and a field without a default is required."""

    path: Path
    values: dict[str, Any]

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> "Settings":
        if optional and not path.exists():
            return cls(path, {})
        try:
            values = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            problem = f"is not valid JSON: {error.msg} at line {error.lineno}."
            raise damaged(path, f"{problem} Mend it, or download it again.") from None
        if not isinstance(values, dict):
            raise damaged(path, "must hold a JSON object.")
        return cls(path, values)

    def get(self, name: str, default: Any = None) -> Any:
        value = self.values.get(name)
        return default if value is None else value

    def count(
        self, name: str, default: int | None = None, *, least: int = 1, most: float = math.inf
    ) -> int:
        value = self.get(name, default)
        if not _is_number(value) or value != int(value) or value < least:
            self.refuse(name, f"a whole number of at least {least}")
        if value > most:
            self.refuse(name, f"at most {most:,}")
        return int(value)

    def number(self, name: str, default: float | None = None, *, zero: bool = False) -> float:
        value = self.get(name, default)
        if not _is_number(value) or value < 0 or (value == 0 and not zero):
            self.refuse(name, "a number of at least 0" if zero else "a number above 0")
        return float(value)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name, default)
        if value not in (True, False):
            self.refuse(name, "true or false")
        return bool(value)

    def text(self, name: str, default: str | None = None) -> str:
        value = self.get(name, default)
        if not isinstance(value, str):
            self.refuse(name, "a string")
        return value

    def items(self, name: str, kind: type, default: list[Any], *, least: int = 0) -> list[Any]:
        """Returns a list of at least `least` values, which must all be of one kind."""
        values = self.get(name, default)
        if kind is int and isinstance(values, list):
            values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
        fits = isinstance(values, list) and all(isinstance(value, kind) for value in values)
        if not fits or len(values) < least:
            what = {str: "strings", int: "whole numbers", list: "lists"}[kind]
            self.refuse(name, f"a list of {least} {what}" if least else f"a list of {what}")
        return list(values)

    def section(self, name: str) -> "Settings":
        values = self.get(name, {})
        if not isinstance(values, dict):
            self.refuse(name, "an object")
        return Settings(self.path, values)

    def overlaid(self, changes: dict[str, Any]) -> "Settings":
        return Settings(self.path, self.values | changes)

    def refuse(self, name: str, expected: str) -> NoReturn:
        if self.get(name) is None:
            raise damaged(self.path, f"has no {name}. It must be {expected}.")
        raise damaged(
            self.path, f"has {name} = {json.dumps(self.get(name))}. It must be {expected}."
        )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
