"""One page of a long list."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest

from playground import limits


def one_page(request: HttpRequest, items: Any) -> Any:
    """A number that is out of range gives the nearest page."""
    return Paginator(items, limits.PAGE_ROWS).get_page(request.GET.get("page"))
