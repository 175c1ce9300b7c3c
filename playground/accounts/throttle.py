"""Bounds the guesses at a password, on every page that asks for one and in every web process."""

import math
from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone

from playground import limits
from playground.accounts.models import SignInAttempt, digest_of

THROTTLED = "throttled"


class ThrottledBackend(ModelBackend):
    def authenticate(
        self, request: HttpRequest | None, username: str = "", password: str = "", **more: Any
    ) -> User | None:
        """Checks a password. After too many failures, raises an error that the form shows."""
        address = getattr(request, "scope", {}).get("address", "")  # none outside a web request
        who = {"name": digest_of(username.casefold()), "address": address}
        # Stored before it is checked, so that guesses made at the same moment all count.
        attempt = SignInAttempt.objects.create(**who, made=timezone.now())
        if minutes := _minutes_to_wait(attempt):
            attempt.delete()
            unit = "a minute" if minutes == 1 else f"{minutes} minutes"
            raise ValidationError(f"Too many sign-ins have failed. Try again in {unit}.", THROTTLED)
        if user := super().authenticate(request, username, password, **more):
            SignInAttempt.objects.filter(**who).delete()
        return user


def _minutes_to_wait(attempt: SignInAttempt) -> int:
    """Returns the wait, or 0. An address meets its own limit before it can lock a user out."""
    since = attempt.made - limits.SIGN_IN_WINDOW
    others = SignInAttempt.objects.filter(made__gt=since).exclude(id=attempt.id).order_by("-made")
    waits = [
        (blocking.made - since).total_seconds()
        for alike, most in (
            (others.filter(name=attempt.name, address=attempt.address), limits.FAILED_SIGN_INS),
            (others.filter(name=attempt.name), limits.FAILED_SIGN_INS_IN_ALL),
            (others.filter(address=attempt.address), limits.FAILED_SIGN_INS_IN_ALL),
        )
        for blocking in alike[most - 1 : most]
    ]
    return math.ceil(max(waits, default=0) / 60)
