"""The playground page. All that it generates goes through the public websocket."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_safe

from agent.limits import MAX_TASK_CHARACTERS
from playground import limits
from playground.accounts.guests import remember_visitor
from playground.workspaces.examples import examples
from playground.workspaces.programs import RUNNABLE


@require_safe
@never_cache
@ensure_csrf_cookie
def playground(request: HttpRequest) -> HttpResponse:
    given = {
        "csrfCookie": settings.CSRF_COOKIE_NAME,
        "uploadBytes": limits.UPLOAD_BYTES,
        "taskCharacters": MAX_TASK_CHARACTERS,
        "runnable": RUNNABLE,
        "examples": {
            name: {"kind": example.kind, "summary": example.summary, "task": example.task}
            for name, example in examples().items()
        },
    }
    context = {"given": given, "examples": examples(), "account": request.scope["user"]}
    response = render(request, "playground.html", context)
    remember_visitor(request, response)
    return response
