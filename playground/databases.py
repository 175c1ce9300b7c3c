"""Configures the database, PostgreSQL or SQLite, runs async queries, and names its outages."""

import logging
import re
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Any, ParamSpec, TypeVar, cast

import dj_database_url
from channels.db import database_sync_to_async
from django.conf import settings

from playground import limits
from playground.config import Config
from playground.errors import SetupError

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")


class Outage(StrEnum):
    """The reason why nothing can be stored. Each value is a `status` of /health."""

    DISK_FULL = "disk_full"
    LOCKED = "database_locked"
    DOWN = "database_down"

    @property
    def cause(self) -> str:
        return {
            Outage.DISK_FULL: "The server's disk is full",
            Outage.LOCKED: "Another program has locked the server's database",
            Outage.DOWN: "The server's database doesn't answer",
        }[self]


def describe_database(config: Config) -> dict[str, Any]:
    if config.database_url:
        return _postgresql(config.database_url)
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": config.folder.database,
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode=WAL",
            # Take the write lock up front: SQLite fails, not waits, when a reader turns writer.
            "transaction_mode": "IMMEDIATE",
            "timeout": limits.SQLITE_WAIT,
            # Each size of a batch of records is a statement of its own, and would be kept compiled.
            "cached_statements": 0,
        },
    }


def _postgresql(url: str) -> dict[str, Any]:
    try:
        known = re.match("postgres(ql)?://", url)
        parsed = dict(dj_database_url.parse(url, conn_health_checks=True)) if known else {}
    except ValueError:
        parsed = {}
    if not parsed.get("NAME"):
        # The URL itself may hold a password.
        raise SetupError(
            "DATABASE_URL must be like postgresql://USER:PASSWORD@HOST/NAME, with special "
            "characters percent-encoded. If it is left over from another project, unset it to "
            "use SQLite."
        )
    wait = limits.POSTGRESQL_WAIT
    pool = {"min_size": 1, "max_size": limits.POSTGRESQL_CONNECTIONS, "timeout": wait}
    given: Any = parsed.get("OPTIONS", {})
    return parsed | {"OPTIONS": {"connect_timeout": wait, **given, "pool": pool}}


def outage_of(error: Exception, config: Config) -> Outage:
    if "database is locked" in str(error):
        return Outage.LOCKED
    if re.search("disk is full|No space left|quota exceeded", str(error)):
        return Outage.DISK_FULL
    # With no room for its index, SQLite says only "disk I/O error" or "unable to open".
    return Outage.DISK_FULL if not config.database_url and config.folder.is_full() else Outage.DOWN


def storage_failure(error: Exception) -> dict[str, str]:
    """Logs what the database said, and gives the `code` and `message` that a client may see."""
    log.error("The database failed: %s", str(error).partition("\n")[0])
    cause = outage_of(error, settings.HOTLOOP).cause
    return {"code": "unavailable", "message": f"{cause}, so nothing was changed. Try again later."}


def in_thread(work: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """Makes a query awaitable, off the shared thread that Channels waits for before any frame."""
    return cast(Callable[P, Awaitable[T]], database_sync_to_async(work, thread_sensitive=False))
