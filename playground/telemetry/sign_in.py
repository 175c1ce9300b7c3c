"""One-time links into the dashboard, for whoever can run commands on the data folder."""

from contextlib import suppress

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from playground.errors import SetupError

FIRST_USER = "admin"
SPENT = "That link has been used, or is too old."


class SignInTokens(PasswordResetTokenGenerator):
    """Makes one-time tokens. Each is signed with the time of the last login, so a login ends it."""

    key_salt = "hotloop.sign_in"

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        return f"{user.pk} {user.password} {user.last_login} {timestamp}"


def greeting() -> str:
    """Returns the dashboard's line for `hotloop up`, with a sign-in link until someone signs in."""
    if User.objects.filter(last_login__isnull=False).exists():
        return f"Dashboard: {_base_url()}/admin/ (`hotloop admin` prints a link that signs you in)"
    return f"Dashboard: {link(FIRST_USER)} (this link signs you in, once)"


def link(name: str) -> str:
    """Returns a one-time sign-in link for the user `name`.

    If there is no such user, one is made with every right and no password.
    """
    if not User.objects.filter(username=name).exists():
        try:
            User(username=name).clean_fields(exclude=["password"])
        except ValidationError as error:
            raise SetupError(f"{name!r} can't be a user's name. {error.messages[0]}") from None
        with suppress(IntegrityError):  # another machine has started at the same moment
            User.objects.create_superuser(name)
    user = User.objects.get(username=name)
    if not (user.is_active and user.is_staff):
        raise SetupError(f"{name} is inactive, or not staff. Name another user, or a new one.")
    path = reverse("dashboard:sign_in", args=[user.pk, SignInTokens().make_token(user)])
    return f"{_base_url()}{path}"


def _base_url() -> str:
    address = settings.HOTLOOP.folder.address
    if not (settings.HOTLOOP.public_origin or address.exists()):
        raise SetupError(f"No server has run on {address.parent}. Start one with `hotloop up`.")
    return str(settings.HOTLOOP.public_origin or address.read_text())


@require_GET
@never_cache
@transaction.atomic
def sign_in(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    staff = User.objects.select_for_update().filter(is_active=True, is_staff=True)
    user = staff.filter(pk=user_id).first()
    if SignInTokens().check_token(user, token):
        login(request, user)
    elif not request.user.is_staff:
        messages.error(request, SPENT)
        return redirect("admin:login")
    return redirect("dashboard:live")
