"""Probes in a thread whether the database takes writes, so that no caller waits to find out."""

import logging
import math
import threading
import time
from functools import cache

from django.conf import settings
from django.db import Error, connection, transaction

from playground import limits
from playground.databases import Outage, outage_of
from playground.runs import stream

log = logging.getLogger(__name__)


class DatabaseMonitor:
    def __init__(self) -> None:
        self.outage: Outage | None = None
        # By the wall clock, like a run's lease: it goes on while a laptop sleeps.
        self._probed = self._working_since = -math.inf

    @property
    def is_steady(self) -> bool:
        """Whether every live worker has had the time to write, since an outage or a sleep."""
        if self.outage or abs(time.time() - self._probed) > limits.DATABASE_STEADY:
            return False
        return self._probed - self._working_since >= limits.DATABASE_STEADY

    def note(self, outage: Outage | None) -> None:
        now = time.time()
        if self.outage or outage or not 0 <= now - self._probed <= limits.DATABASE_STEADY:
            self._working_since = now
        if outage != self.outage:
            log.warning("%s.", outage.cause if outage else "The server's database works again")
        self.outage, self._probed = outage, now

    def keep_probing(self) -> None:
        shorten_lock_wait()
        while True:
            # A run's large write can fail where the probe passes, as on PostgreSQL's own disk.
            self.note(_probe() or stream.reported_outage())
            time.sleep(limits.LIVENESS_INTERVAL)


@cache
def database_monitor() -> DatabaseMonitor:
    monitor = DatabaseMonitor()
    threading.Thread(target=monitor.keep_probing, name="database", daemon=True).start()
    return monitor


def shorten_lock_wait() -> None:
    """Makes this thread's next connections give up on SQLite's lock in time to say so."""
    if connection.vendor == "sqlite":
        options = connection.settings_dict["OPTIONS"] | {"timeout": limits.LOCK_NOTICE}
        connection.settings_dict = connection.settings_dict | {"OPTIONS": options}


def _probe() -> Outage | None:
    """Takes SQLite's write lock, or asks PostgreSQL, and stores nothing."""
    config = settings.HOTLOOP
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error as error:
        return outage_of(error, config)
    finally:
        connection.close()
    return Outage.DISK_FULL if not config.database_url and config.folder.is_full() else None
