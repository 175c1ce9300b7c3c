"""Links that each let one person make an account."""

import secrets

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from playground import limits
from playground.accounts.models import Invitation, digest_of


def invite(inviter: User, note: str) -> str:
    """The link's token, which nothing can tell again."""
    token = secrets.token_urlsafe(24)
    expires = timezone.now() + limits.INVITATION_AGE
    Invitation.objects.create(inviter=inviter, note=note, digest=digest_of(token), expires=expires)
    return token


def open_invitations() -> QuerySet:
    """One ends with its inviter's right to invite."""
    inviter = {"inviter__is_active": True, "inviter__is_staff": True}
    return Invitation.objects.filter(expires__gt=timezone.now(), **inviter).order_by("expires")


def invitation_for(token: str) -> QuerySet:
    return open_invitations().filter(digest=digest_of(token))
