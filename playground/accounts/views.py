"""`/login`, where a browser on another machine signs in with an API key, and out again."""

from http import HTTPStatus

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from playground import limits
from playground.accounts.keys import COOKIE, find_key, signed_in_with
from playground.accounts.visitors import UNKNOWN_KEY


@require_http_methods(["GET", "HEAD", "POST"])
@sensitive_post_parameters()
@never_cache
async def login(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return render(request, "login.html", {"key": request.scope["key"]})
    if "leave" in request.POST:
        response = redirect("/login")
        response.delete_cookie(COOKIE)
        return response
    if not (key := await find_key(request.POST.get("key", "").strip())):
        problem = {"problem": UNKNOWN_KEY.replace("`", "")}
        return render(request, "login.html", problem, status=HTTPStatus.FORBIDDEN)
    response = redirect("/")
    response.set_cookie(
        COOKIE,
        signed_in_with(key),
        max_age=limits.SIGN_IN_AGE,
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="Lax",
    )
    return response
