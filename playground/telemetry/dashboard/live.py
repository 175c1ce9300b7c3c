"""The dashboard's Live page, and the websocket that keeps it up to date."""

import asyncio
import json
import time
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.db import DatabaseError
from django.db.models import Count, Sum
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone

from playground import limits
from playground.databases import in_thread
from playground.runs.models import Run, State
from playground.telemetry import cluster
from playground.telemetry.dashboard.page import page
from playground.telemetry.dashboard.selection import Selection
from playground.telemetry.dashboard.summary import summary
from playground.telemetry.models import RequestRecord

SECTIONS = ("now", "workers", "runs", "latest")
STAFF_ONLY = "Only staff may watch. Sign in at /admin/."
SIGNED_OUT = 4403  # the code with which the socket closes


def live(request: HttpRequest) -> HttpResponse:
    return page(request, "live", "Live", live=snapshot(), day=last_day())


def last_day() -> str:
    day = Selection.read({}, ())
    html: str = render_to_string("dashboard/parts/summary.html", summary(day, day.requests()))
    return html


def snapshot() -> dict[str, Any]:
    """Returns the HTML of each section of the Live page, and the tokens of each recent second."""
    now = cluster.read_status()
    latest = list(RequestRecord.objects.order_by("-ended")[: limits.LIVE_ROWS])
    given = {
        "cluster": now,
        "records": latest,
        "timed": next((record for record in latest if record.tokens_per_second), None),
        "now_seconds": limits.NOW_SECONDS,
        **_open_runs(),
    }
    sections = {name: render_to_string(f"dashboard/live/{name}.html", given) for name in SECTIONS}
    return {"sections": sections, "tokens": now.tokens if now else []}


def _open_runs() -> dict[str, Any]:
    running, queued = (Run.objects.filter(state=state) for state in (State.RUNNING, State.QUEUED))
    oldest = (running | queued).order_by("created").values("id", "owner", "state", "created")
    runs = list(oldest[: limits.LIVE_ROWS])
    for run in runs:
        run["age_ms"] = (timezone.now() - run["created"]).total_seconds() * 1000
        asked = RequestRecord.objects.filter(run_id=run["id"])
        run.update(asked.aggregate(attempts=Count("*"), tokens=Sum("output_tokens", default=0)))
    return {"runs": runs, "running": running.count(), "queued": queued.count()}


class LiveConsumer(AsyncWebsocketConsumer):
    """Sends the Live page's updates to staff, and checks the session again before each frame.

    `accounts.gate` has already checked the Origin header.
    """

    _pushing: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        if await in_thread(self._is_staff)():
            await self.accept()
            self._pushing = asyncio.create_task(self._push())
        else:
            await self.close(reason=STAFF_ONLY)

    async def disconnect(self, code: int) -> None:
        if self._pushing:
            self._pushing.cancel()

    async def _push(self) -> None:
        self._summary_due = time.monotonic() + limits.SUMMARY_INTERVAL
        while True:
            with suppress(DatabaseError):  # the page says when frames stop coming
                if not await in_thread(self._is_staff)():
                    await self.close(SIGNED_OUT, STAFF_ONLY)
                    return
                await self.send(await in_thread(self._frame)())
            await asyncio.sleep(limits.LIVE_INTERVAL)

    def _frame(self) -> str:
        frame = snapshot()
        if (began := time.monotonic()) >= self._summary_due:
            frame["sections"]["day"] = last_day()
            rest = limits.SUMMARY_REST * (time.monotonic() - began)
            self._summary_due = began + max(rest, limits.SUMMARY_INTERVAL)
        return json.dumps(frame)

    def _is_staff(self) -> bool:
        session = SessionStore(self.scope["cookies"].get(settings.SESSION_COOKIE_NAME))
        user = get_user(SimpleNamespace(session=session))
        return bool(user.is_active and user.is_staff)
