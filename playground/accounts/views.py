"""The pages for signing in and joining, and a user's own."""

from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import NON_FIELD_ERRORS, PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from playground import limits
from playground.accounts.forms import InvitationForm, JoinForm
from playground.accounts.invitations import invitation_for, invite, open_invitations
from playground.accounts.keys import KeyRefusedError, create_key
from playground.accounts.throttle import THROTTLED

Shown = dict[str, Any]

page_with_a_form = require_http_methods(["GET", "HEAD", "POST"])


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
    """A new key or link is in the answer to its own form, and so is never stored to be shown."""
    shown: Shown = {}
    if act := ACTIONS.get(request.POST.get("action", "")):
        shown = act(request)
    page = {
        "keys": request.user.keys.order_by("created"),
        "invitations": open_invitations() if request.user.is_staff else None,
        "invitation_days": limits.INVITATION_AGE.days,
        "name_characters": limits.NAME_CHARACTERS,
        "password_form": _password_form(request, None),
    }
    return render(request, "accounts/account.html", page | shown)


def _create_key(request: HttpRequest) -> Shown:
    name = request.POST.get("name", "").strip()
    try:
        return {"new_key": create_key(name, request.user)}
    except KeyRefusedError as error:
        return {"key_problem": str(error), "key_name": name}


def _revoke_key(request: HttpRequest) -> Shown:
    request.user.keys.filter(id=_row(request)).delete()
    return {"key_news": "The key is revoked."}


def _invite(request: HttpRequest) -> Shown:
    _require_staff(request)
    if not (form := InvitationForm(request.POST)).is_valid():
        return {"invitation_problem": form.errors["note"][0]}
    path = f"/join/{invite(request.user, form.cleaned_data['note'])}"
    origin = settings.HOTLOOP.public_origin
    return {"new_link": f"{origin}{path}" if origin else request.build_absolute_uri(path)}


def _withdraw(request: HttpRequest) -> Shown:
    _require_staff(request)
    open_invitations().filter(id=_row(request)).delete()
    return {"invitation_news": "The invitation is withdrawn."}


def _change_password(request: HttpRequest) -> Shown:
    if not (form := _password_form(request, request.POST)).is_valid():
        return {"password_form": form}
    update_session_auth_hash(request, form.save())
    return {"password_news": "Your password is changed, and your other browsers are signed out."}


def _password_form(request: HttpRequest, given: Any) -> SetPasswordForm:
    """A user who came in by `hotloop admin` has no old one."""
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
    "password": _change_password,
}
