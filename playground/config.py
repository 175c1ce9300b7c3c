"""Reads the owner's settings from environment variables, which nothing else reads."""

import os
import re
import shutil
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from playground.data_folder import DataFolder
from playground.errors import SetupError
from playground.outside_model import OutsideModel, url_problem

USUAL_PORTS = (("http", ":80"), ("https", ":443"))
ON, OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")
RETENTION_DAYS = 30
MOST_RETENTION_DAYS = 36500


@dataclass(frozen=True)
class Config:
    folder: DataFolder
    external_redis_url: str | None
    database_url: str | None  # of PostgreSQL. Without it, SQLite in the folder
    public_origin: str | None  # of HOTLOOP_PUBLIC_URL, as a browser spells it
    guests: bool  # whether other machines get in without a key
    sandbox_python: str | None  # the environment that runs see; ours, unless this names one
    retention: timedelta  # of speed records. Zero keeps them for ever
    outside_model: OutsideModel | None = None  # for a server's runs
    outside_model_guests: bool = False  # whether other machines' guests may spend its key

    @classmethod
    def from_environment(cls, data_dir: str | None = None) -> "Config":
        shared_data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
        path = data_dir or os.environ.get("HOTLOOP_DATA_DIR") or f"{shared_data}/hotloop"
        try:
            folder = DataFolder(Path(path).expanduser().resolve())
        except (OSError, RuntimeError) as error:  # no home folder, or a loop of links
            problem = f"Can't find the data folder {path} ({str(error).rstrip('.')})."
            raise SetupError(f"{problem} Choose another with --data-dir.") from error
        python = os.environ.get("HOTLOOP_SANDBOX_PYTHON")
        return cls(
            folder=folder,
            external_redis_url=os.environ.get("REDIS_URL") or None,
            database_url=os.environ.get("DATABASE_URL", "").strip() or None,
            public_origin=_origin(os.environ.get("HOTLOOP_PUBLIC_URL", "").strip()),
            guests=_switch("HOTLOOP_GUESTS"),
            sandbox_python=program_path(python) if python else None,
            retention=_retention(os.environ.get("HOTLOOP_RETENTION_DAYS") or str(RETENTION_DAYS)),
            outside_model=_outside_model(),
            outside_model_guests=_switch("HOTLOOP_MODEL_GUESTS"),
        )

    def export(self) -> None:
        """Makes Django's settings, here and in child processes, arrive at this same config."""
        os.environ["HOTLOOP_DATA_DIR"] = str(self.folder.path)
        os.environ["DJANGO_SETTINGS_MODULE"] = "playground.settings"
        if self.sandbox_python:
            os.environ["HOTLOOP_SANDBOX_PYTHON"] = self.sandbox_python

    @property
    def redis_url(self) -> str:
        return self.external_redis_url or self.folder.redis_url


def _origin(url: str) -> str | None:
    if not url:
        return None
    if not (parts := re.fullmatch(r"(https?)://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?/?", url.lower())):
        raise SetupError(
            f"HOTLOOP_PUBLIC_URL is {url!r}. It must be like https://example.com, with no path."
        )
    scheme, host, port = parts.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in USUAL_PORTS else port}"


def model_key() -> str:
    return os.environ.get("HOTLOOP_MODEL_KEY", "").strip()


def _outside_model() -> OutsideModel | None:
    if not (url := os.environ.get("HOTLOOP_MODEL_URL", "").strip()):
        return None
    if problem := url_problem(url):
        raise SetupError(f"HOTLOOP_MODEL_URL {problem}.")
    if not (name := os.environ.get("HOTLOOP_MODEL_NAME", "").strip()):
        raise SetupError("HOTLOOP_MODEL_URL needs HOTLOOP_MODEL_NAME, the model's name there.")
    return OutsideModel(url, name, model_key())


def _switch(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in (*ON, *OFF):
        raise SetupError(f"{name} is {value!r}. It must be 1 or 0.")
    return value in ON


def _retention(days: str) -> timedelta:
    if not (days.strip().isdecimal() and int(days) <= MOST_RETENTION_DAYS):
        raise SetupError(
            f"HOTLOOP_RETENTION_DAYS is {days!r}. Set it to a whole number of days up to "
            f"{MOST_RETENTION_DAYS:,}, or to 0 to keep speed records for ever."
        )
    return timedelta(days=int(days))


def program_path(name: str) -> str:
    """Returns a program's absolute path. Links stay, as a venv's Python is a link."""
    return str(Path(shutil.which(name) or name).absolute())
