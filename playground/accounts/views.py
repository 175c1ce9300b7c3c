"""The pages for signing in, for joining by an invitation, and for managing one's account."""

import secrets
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from django import forms
from django.conf import settings
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import (
    AuthenticationForm,
    PasswordChangeForm,
    SetPasswordForm,
    UserCreationForm,
    UsernameField,
)
from django.contrib.auth.models import User
from django.contrib.auth.validators import ASCIIUsernameValidator
from django.contrib.auth.views import LoginView
from django.core import signing
from django.core.exceptions import NON_FIELD_ERRORS, PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from playground import limits
from playground.accounts.keys import KeyRefusedError, after_revoking, create_key
from playground.accounts.models import Invitation, digest_of
from playground.accounts.throttle import THROTTLED

Notice = dict[str, str]

PASSWORD_CHANGED = "Your password is changed, and your other browsers are signed out."

page_with_a_form = require_http_methods(["GET", "HEAD", "POST"])
NOTICE_COOKIE = "hotloop_notice"
NOTICE_SECONDS = 300  # in which the browser must follow the redirect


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


class SignIn(LoginView):
    template_name = "accounts/login.html"
    next_page = "/"

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_invalid(form)
        if form.has_error(NON_FIELD_ERRORS, THROTTLED):
            response.status_code = HTTPStatus.TOO_MANY_REQUESTS
        return response


@page_with_a_form
@never_cache
def join(request: HttpRequest, token: str) -> HttpResponse:
    if invitation_for(token).exists():
        form = JoinForm(request.POST if request.method == "POST" else None)
        if not form.is_valid():
            return render(request, "accounts/join.html", {"form": form})
        user = form.save(commit=False)  # the hash is slow, so it is made outside the transaction
        with transaction.atomic():
            if invitation_for(token).delete()[0]:  # of two at once, one finds it gone
                user.save()
        if user.pk:
            login(request, user)
            return redirect("/")
    return render(request, "accounts/join.html", status=HTTPStatus.NOT_FOUND)


@page_with_a_form
@never_cache
@login_required
def account(request: HttpRequest) -> HttpResponse:
    action = request.POST.get("action", "")
    password_form = _password_form(request, request.POST if action == "password" else None)
    if password_form.is_valid():
        update_session_auth_hash(request, password_form.save())
        return _show(request, {"password_news": PASSWORD_CHANGED})
    if act := ACTIONS.get(action):
        return _show(request, act(request))
    page = {
        "after_revoking": after_revoking(),
        "keys": request.user.keys.order_by("created"),
        "invitations": open_invitations() if request.user.is_staff else None,
        "invitation_days": limits.INVITATION_AGE.days,
        "name_characters": limits.NAME_CHARACTERS,
        "password_form": password_form,
    }
    response = render(request, "accounts/account.html", page | _read_notice(request))
    if NOTICE_COOKIE in request.COOKIES:
        response.delete_cookie(NOTICE_COOKIE, path=request.path)
    return response


def _show(request: HttpRequest, notice: Notice) -> HttpResponse:
    """Redirects to the same page, so that a reload posts nothing, and has it show the notice.

    A notice may hold a new key, so it travels in a cookie, and never in the stored session.
    """
    response = redirect(request.path)
    response.set_cookie(
        NOTICE_COOKIE,
        signing.dumps(notice, salt=_salt(request)),
        max_age=NOTICE_SECONDS,
        path=request.path,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Strict",
    )
    return response


def _read_notice(request: HttpRequest) -> Notice:
    with suppress(KeyError, signing.BadSignature):
        return dict(
            signing.loads(
                request.COOKIES[NOTICE_COOKIE], salt=_salt(request), max_age=NOTICE_SECONDS
            )
        )
    return {}


def _salt(request: HttpRequest) -> str:
    """Ties a notice to its user, so that the browser's next user can't be shown it."""
    return f"{NOTICE_COOKIE} {request.user.pk}"


def _create_key(request: HttpRequest) -> Notice:
    name = request.POST.get("name", "").strip()
    try:
        return {"new_key": create_key(name, request.user)}
    except KeyRefusedError as error:
        return {"key_problem": str(error), "key_name": name[: limits.NAME_CHARACTERS]}


def _revoke_key(request: HttpRequest) -> Notice:
    if not request.user.keys.filter(id=_row(request)).delete()[0]:
        return {"key_problem": "You have no such key. It may have been revoked already."}
    return {"key_news": "The key is revoked."}


def _invite(request: HttpRequest) -> Notice:
    _require_staff(request)
    if not (form := InvitationForm(request.POST)).is_valid():
        return {"invitation_problem": form.errors["note"][0]}
    path = f"/join/{invite(request.user, form.cleaned_data['note'])}"
    origin = settings.HOTLOOP.public_origin
    return {"new_link": f"{origin}{path}" if origin else request.build_absolute_uri(path)}


def _withdraw(request: HttpRequest) -> Notice:
    _require_staff(request)
    if not open_invitations().filter(id=_row(request)).delete()[0]:
        return {"invitation_problem": "That invitation was over already. It may have been used."}
    return {"invitation_news": "The invitation is withdrawn."}


def _password_form(request: HttpRequest, given: Any) -> SetPasswordForm:
    """Returns the password form. A user who came in by `hotloop admin` has no old password."""
    has_one = request.user.has_usable_password()
    form = (PasswordChangeForm if has_one else SetPasswordForm)(request.user, given)
    for field in form.fields.values():
        field.widget.attrs.pop("autofocus", None)
    return form


def _row(request: HttpRequest) -> int:
    number = request.POST.get("id", "")
    return int(number) if number.isdecimal() and len(number) < 19 else 0


def _require_staff(request: HttpRequest) -> None:
    if not request.user.is_staff:
        raise PermissionDenied


ACTIONS = {
    "create_key": _create_key,
    "revoke_key": _revoke_key,
    "invite": _invite,
    "withdraw": _withdraw,
}
