"""The upkeep that each Celery worker does on a schedule. Several may do it at once."""

import logging
import threading
import time
from typing import Any

from celery import signals
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db import DatabaseError, close_old_connections
from django.db.models import QuerySet
from django.utils import timezone

from playground import limits
from playground.accounts.models import Guest, Invitation, SignInAttempt
from playground.accounts.visitors import NAMELESS_GUEST
from playground.api.models import StoredResponse
from playground.runs.models import Run, State
from playground.telemetry.analysis import blocks
from playground.telemetry.recording import store
from playground.workspaces.models import Workspace

log = logging.getLogger(__name__)

WRITE_PAUSE_SECONDS = 0.05  # SQLite's writers don't queue, so they need a gap to find
DELETE_PAUSE_SECONDS = 0.02  # the same, between single rows


def upkeep() -> None:
    if kept := settings.HOTLOOP.retention:
        before = timezone.now() - kept
        while store.delete_some(before):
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


def expire() -> None:
    """Deletes expired rows, and the work of guests who have not come back."""
    now = timezone.now()
    for model in (Guest, Invitation):
        model.objects.filter(expires__lt=now).delete()
    SignInAttempt.objects.filter(made__lt=now - limits.SIGN_IN_WINDOW).delete()

    _delete_each(StoredResponse.objects.filter(created__lt=now - limits.RESPONSE_AGE))

    ended = Run.objects.filter(state=State.ENDED)
    _delete_each(ended.filter(ended__lt=now - limits.RUN_AGE))

    lately = now - limits.GUEST_AGE
    active = (
        Guest.objects.all(),
        Workspace.objects.filter(updated__gt=lately),
        Run.objects.filter(created__gt=lately),
    )
    for rows in (ended, Workspace.objects.all()):
        abandoned = rows.filter(owner__startswith=NAMELESS_GUEST)
        for sign_of_life in active:
            abandoned = abandoned.exclude(owner__in=sign_of_life.values("owner"))
        _delete_each(abandoned)


def _delete_each(rows: QuerySet) -> None:
    """Deletes rows one by one, checking each again, since its owner may have come back."""
    for key in list(rows.values_list("id", flat=True)):
        rows.filter(id=key).delete()
        time.sleep(DELETE_PAUSE_SECONDS)
