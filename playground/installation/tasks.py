"""The upkeep that each Celery worker does on a schedule. Several may do it at once."""

import logging
import threading
import time
from typing import Any

from celery import signals
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db import DatabaseError, close_old_connections
from django.utils import timezone

from playground import limits
from playground.installation.expiry import expire
from playground.telemetry import retention
from playground.telemetry.analysis import blocks

log = logging.getLogger(__name__)

WRITE_PAUSE_SECONDS = 0.05  # SQLite's writers don't queue, so they need a gap to find


def upkeep() -> None:
    if kept := settings.HOTLOOP.retention:
        before = timezone.now() - kept
        while retention.delete_some(before):
            time.sleep(WRITE_PAUSE_SECONDS)
    blocks.pack()
    SessionStore.clear_expired()
    expire()


@signals.worker_ready.connect
def _start(**_: Any) -> None:
    threading.Thread(target=_repeat_upkeep, name="upkeep", daemon=True).start()


def _repeat_upkeep() -> None:
    while True:
        try:
            upkeep()
        except DatabaseError as error:
            log.warning("The upkeep can't use the database: %s", error)
        close_old_connections()
        time.sleep(limits.UPKEEP_INTERVAL)
