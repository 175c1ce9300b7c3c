"""The playground page. All that it generates goes through the public websocket."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from playground.accounts.guests import remember_guest


@require_safe
@never_cache
def playground(request: HttpRequest) -> HttpResponse:
    response = render(request, "playground.html")
    remember_guest(request, response)
    return response
