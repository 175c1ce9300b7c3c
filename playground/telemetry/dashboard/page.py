"""Renders a page inside the admin's frame, and refuses an address that makes no sense."""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from django.contrib import admin
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from playground import limits

View = Callable[..., HttpResponse]


class PageError(Exception):
    """An error whose message replaces the page. `fix` is a link's text and its query string."""

    def __init__(
        self,
        message: str,
        status: int = HTTPStatus.BAD_REQUEST,
        fix: tuple[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.fix = fix


def not_recorded(kind: str, wanted: str) -> PageError:
    return PageError(
        f"No {kind} with the id {wanted[:100]} is recorded. It may not have ended yet, may have "
        "been refused before it was queued, or may be older than records are kept.",
        HTTPStatus.NOT_FOUND,
    )


def page(request: HttpRequest, template: str, title: str, **given: Any) -> HttpResponse:
    context = {**admin.site.each_context(request), "title": title, **given}
    return render(request, f"dashboard/{template}.html", context)


def one_page(request: HttpRequest, items: Any) -> Any:
    """Returns the page of `items` that the address asks for, or the nearest one that exists."""
    return Paginator(items, limits.PAGE_ROWS).get_page(request.GET.get("page"))


def for_staff(view: View) -> View:
    @wraps(view)
    def explained(request: HttpRequest, **parts: Any) -> HttpResponse:
        try:
            if "\0" in unquote(request.get_full_path()):  # which PostgreSQL can't look for
                raise PageError("This address has a NUL character in it.")
            return view(request, **parts)
        except PageError as error:
            response = page(request, "refusal", "Nothing to show", error=error)
            response.status_code = error.status
            return response

    guarded: View = admin.site.admin_view(explained)
    return guarded
