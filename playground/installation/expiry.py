"""Deletes expired rows and abandoned guests' work. Several Celery workers may do so at once."""

import time

from django.db.models import QuerySet
from django.utils import timezone

from playground import limits
from playground.accounts.guests import NAMELESS_GUEST
from playground.accounts.models import Guest, Invitation, SignInAttempt
from playground.api.models import StoredResponse
from playground.runs.models import Run, State
from playground.workspaces.models import Workspace

WRITE_PAUSE_SECONDS = 0.02  # SQLite's writers don't queue, so they need a gap to find


def expire() -> None:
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
        time.sleep(WRITE_PAUSE_SECONDS)
