"""Links that each let one person make an account, and the forms to make and to use one."""

import secrets

from django import forms
from django.contrib.auth.forms import UserCreationForm, UsernameField
from django.contrib.auth.models import User
from django.contrib.auth.validators import ASCIIUsernameValidator
from django.db.models import QuerySet
from django.utils import timezone

from playground import limits
from playground.accounts.models import Invitation, digest_of


class JoinForm(UserCreationForm):
    # ASCII, so that no name passes for another in the dashboard.
    username = UsernameField(
        max_length=limits.NAME_CHARACTERS, validators=[ASCIIUsernameValidator()]
    )


class InvitationForm(forms.Form):
    note = forms.CharField(max_length=limits.NAME_CHARACTERS)


def invite(inviter: User, note: str) -> str:
    """Creates an invitation, and returns its link's token, of which only a hash is stored."""
    token = secrets.token_urlsafe(24)
    expires = timezone.now() + limits.INVITATION_AGE
    Invitation.objects.create(inviter=inviter, note=note, digest=digest_of(token), expires=expires)
    return token


def open_invitations() -> QuerySet:
    """Returns the unexpired invitations whose inviter still has the right to invite."""
    inviter = {"inviter__is_active": True, "inviter__is_staff": True}
    return Invitation.objects.filter(expires__gt=timezone.now(), **inviter).order_by("expires")


def invitation_for(token: str) -> QuerySet:
    return open_invitations().filter(digest=digest_of(token))
