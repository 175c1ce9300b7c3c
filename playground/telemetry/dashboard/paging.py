"""Splits a long list into pages."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest

from playground import limits


def one_page(request: HttpRequest, items: Any) -> Any:
    """Returns the page of `items` that the address asks for, or the nearest one that exists."""
    return Paginator(items, limits.PAGE_ROWS).get_page(request.GET.get("page"))
