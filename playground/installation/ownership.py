"""Hands over or deletes what an owner has in the other apps."""

from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Model, Q
from django.http import HttpRequest
from django.utils import timezone

from playground import limits
from playground.accounts.models import Guest, owner_of
from playground.accounts.visitors import NAMELESS_GUEST, guest_of
from playground.api.models import StoredResponse
from playground.runs.models import Run, State
from playground.workspaces.models import Workspace

# These name their owner, and have no foreign key to a user.
OWNED: dict[type[Model], str] = {
    Workspace: "workspace",
    Run: "run",
    StoredResponse: "stored response",
}


@transaction.atomic
def adopt(request: HttpRequest, user: User, **_: Any) -> None:
    """Gives a user who signs in the work of the browser's guest, whose sockets then close.

    The page opens an example for a guest with no workspace. A user who has their own isn't
    given that, unless the guest has used it.
    """
    if guest := guest_of(request.COOKIES):
        owner = owner_of(user.username)
        handed = {model: model.objects.filter(owner=guest) for model in OWNED}
        if Workspace.objects.filter(owner=owner).exists():
            unused = ~Q(example="") & Q(revision=0, runs=None)
            handed[Workspace] = handed[Workspace].exclude(unused)
        for rows in handed.values():
            rows.update(owner=owner)
        now = timezone.now()
        Guest.objects.update_or_create(
            {"expires": now + limits.GUEST_AGE, "signed_in": now}, owner=guest
        )


def delete_user_data(instance: User, **_: Any) -> None:
    """Deletes a deleted user's work, which the next user of that name would else find.

    An unfinished run is cancelled, and left to end.
    """
    owner = owner_of(instance.username)
    for model in (Workspace, StoredResponse):
        model.objects.filter(owner=owner).delete()
    Run.objects.filter(owner=owner, state=State.ENDED).delete()
    Run.objects.filter(owner=owner).update(owner=f"{NAMELESS_GUEST}-deleted", cancel_asked=True)
