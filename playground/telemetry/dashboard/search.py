"""Finds what an id names: a request, a run or a conversation."""

import re
from http import HTTPStatus

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect

from playground import limits
from playground.telemetry.dashboard.page import PageError
from playground.telemetry.models import RequestRecord, RunRecord

# Every id that a client gets has one of these in it, after a prefix such as chatcmpl- or msg_.
OWN_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def page_of(wanted: str) -> HttpResponse:
    """Redirects to the page of whatever has this id."""
    if RequestRecord.objects.filter(request_id=wanted).exists():
        return redirect("dashboard:request", wanted)
    if found := OWN_ID.search(wanted):
        own_id = found[0].lower().replace("-", "")
        if record := replies_to(own_id).first():
            return redirect("dashboard:request", record.request_id)
        for field, name in (("run_id", "run"), ("conversation", "conversation")):
            if key := RunRecord.objects.filter(**{field: own_id}).values_list(field).first():
                return redirect(f"dashboard:{name}", *key)
    raise not_recorded("request, run or conversation", wanted)


def replies_to(exchange_id: str) -> QuerySet:
    """Returns the records of one HTTP request, which has one for each choice that it asked for."""
    ids = [exchange_id, *(f"{exchange_id}-{number}" for number in range(1, limits.CHOICES))]
    return RequestRecord.objects.filter(request_id__in=ids).order_by("ended")


def not_recorded(kind: str, wanted: str) -> PageError:
    return PageError(
        f"No {kind} with the id {wanted[:100]} is recorded. It may not have ended yet, may have "
        "been refused before it was queued, or may be older than records are kept.",
        HTTPStatus.NOT_FOUND,
    )
