"""The two kinds of database: PostgreSQL by `DATABASE_URL`, or else SQLite."""

import logging
import re
from typing import Any

import dj_database_url

from playground import limits
from playground.config import Config
from playground.errors import SetupError

log = logging.getLogger(__name__)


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
            "characters percent-encoded. Unset it to use SQLite."
        )
    wait = limits.POSTGRESQL_WAIT
    pool = {"min_size": 1, "max_size": limits.POSTGRESQL_CONNECTIONS, "timeout": wait}
    given: Any = parsed.get("OPTIONS", {})
    return parsed | {"OPTIONS": {"connect_timeout": wait, **given, "pool": pool}}


def storage_failure(error: Exception) -> dict[str, str]:
    """Logs what the database said, and gives the `code` and `message` that a client may see."""
    cause = str(error).partition("\n")[0]
    log.error("The database failed: %s", cause)
    full = re.search("disk is full|No space left", cause)
    problem = "The server's disk is full" if full else "The server's database doesn't answer"
    return {
        "code": "unavailable",
        "message": f"{problem}, so nothing was changed. Try again later.",
    }
