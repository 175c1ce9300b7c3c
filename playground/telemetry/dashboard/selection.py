"""Reads the period and the filters from a query string, and selects or exports their records."""

import codecs
import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db.models import Model, QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from playground import limits
from playground.telemetry.analysis import blocks
from playground.telemetry.analysis.table import Table
from playground.telemetry.dashboard.page import PageError
from playground.telemetry.models import RequestRecord, RunRecord

PERIODS = {
    "15m": ("Last 15 minutes", timedelta(minutes=15)),
    "1h": ("Last hour", timedelta(hours=1)),
    "6h": ("Last 6 hours", timedelta(hours=6)),
    "24h": ("Last 24 hours", timedelta(days=1)),
    "7d": ("Last 7 days", timedelta(days=7)),
    "30d": ("Last 30 days", timedelta(days=30)),
    "all": ("All that is kept", timedelta(days=36500)),
}
DEFAULT_PERIOD = "24h"
YEARS = range(1970, 3000)
REQUEST_FILTERS = {
    "model": "Model",
    "engine": "Engine",
    "dtype": "Weights",
    "kv_dtype": "KV cache",
    "kind": "Kind",
    "owner": "User",
    "front": "Front",
    "client": "Client",
    "tool": "Tool",
    "worker": "Worker",
    "ending": "Ending",
}
RUN_FILTERS = {
    "model": "Model",
    "engine": "Engine",
    "owner": "User",
    "front": "Front",
    "status": "Status",
}
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
NOT_TEXT = re.compile(r"""\s*[-=+@'"＝＋－＠]|[\t\r\n]|[\d.][\d\s.,:/%eE+-]*$|(?i:true|false)$""")  # noqa: RUF001

# Users' scripts read these, so a new one goes at the end.
REQUEST_COLUMNS = (
    "request_id,ended,elapsed_ms,front,kind,owner,run_id,worker,ending,error,accepted,model,engine,"
    "device,dtype,ranks,queue_ms,first_token_ms,decode_ms,paused_ms,tokens_per_second,"
    "bandwidth_share,passes,prompt_tokens,cached_tokens,output_tokens,accepted_draft_tokens,"
    "rejected_draft_tokens,prompt_cut,reasoning_tokens,client,tool_calls,tool,kv_dtype,experts,"
    "experts_per_token,experts_per_pass"
)
RUN_COLUMNS = (
    "run_id,ended,elapsed_ms,front,owner,status,model,engine,attempts,output_tokens,queue_ms,"
    "prefill_ms,decode_ms,tests_ms,conversation,tool_calls"
)


@dataclass(frozen=True)
class Requests:
    """The requests that match the filters, in the period and in an equally long one before it.

    `unfiltered` has all the requests of both periods.
    """

    current: Table
    previous: Table
    both: Table
    unfiltered: Table


@dataclass(frozen=True)
class Selection:
    start: datetime
    end: datetime
    period: str = ""  # empty when the address gave the times
    filters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, query: Mapping[str, str], names: Iterable[str]) -> "Selection":
        filters = {name: query[name] for name in names if query.get(name)}
        if query.get("from"):
            start = _moment(query["from"])
            end = _moment(query["to"]) if query.get("to") else timezone.now()
            if start >= end:
                raise _backwards(cls(end, start, "", filters), has_end=bool(query.get("to")))
            return cls(start, end, "", filters)
        period = query.get("period") or DEFAULT_PERIOD
        if period not in PERIODS:
            raise PageError(f"There is no period {period!r}. Choose from {', '.join(PERIODS)}.")
        end = _moment(query["to"]) if query.get("to") else timezone.now()
        return cls(end - PERIODS[period][1], end, "" if query.get("to") else period, filters)

    @property
    def previous(self) -> "Selection":
        return Selection(self.start - (self.end - self.start), self.start, "", self.filters)

    def query(self, **changes: Any) -> str:
        """Returns the query string for this selection, with `changes` added."""
        times = {"from": self.start.isoformat(), "to": self.end.isoformat()}
        return urlencode(
            ({"period": self.period} if self.period else times) | self.filters | changes
        )

    def narrow(self, records: QuerySet) -> QuerySet:
        return records.filter(ended__gte=self.start, ended__lt=self.end, **self.filters)

    def requests(self) -> Requests:
        earlier, start, end = (t.timestamp() for t in (self.previous.start, self.start, self.end))
        unfiltered = blocks.load(earlier, end)
        both = unfiltered.where(**self.filters)
        return Requests(both.between(start, end), both.between(earlier, start), both, unfiltered)

    def form(
        self, titles: Mapping[str, str], choices: Mapping[str, Iterable[str]]
    ) -> dict[str, Any]:
        """Returns the context of filters.html. Each filter's `choices` must be commonest first."""
        menus = []
        for name, title in titles.items():
            chosen = self.filters.get(name, "")
            listed = {*list(choices[name])[: limits.LISTED_CHOICES], chosen} - {""}
            menus.append(
                {"name": name, "title": title, "chosen": chosen, "choices": sorted(listed)}
            )
        periods = {name: title for name, (title, _) in PERIODS.items()}
        return {"selection": self, "menus": menus, "periods": periods}

    def request_form(self, requests: Requests) -> dict[str, Any]:
        period = requests.unfiltered.between(self.start.timestamp(), self.end.timestamp())
        return self.form(REQUEST_FILTERS, {name: period.tally(name) for name in REQUEST_FILTERS})


def read_choice(query: Mapping[str, str], name: str, choices: Iterable[str]) -> str:
    """Returns the query parameter `name`, which must be in `choices` and defaults to the first."""
    known = list(choices)
    if (chosen := query.get(name) or known[0]) not in known:
        raise PageError(f"{name} can't be {chosen!r}. Choose from {', '.join(known)}.")
    return chosen


def _backwards(swapped: Selection, *, has_end: bool) -> PageError:
    if not has_end:
        return PageError("From is in the future. A period must begin before it ends, which is now.")
    fix = ("Swap the two times", swapped.query()) if swapped.start < swapped.end else None
    return PageError("From is not before To, and a period must begin before it ends.", fix=fix)


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.year not in YEARS:
        raise PageError(f"{text!r} is not a time. Write one like 2026-03-01T14:30Z.")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def export_requests(request: HttpRequest) -> StreamingHttpResponse:
    selection = Selection.read(request.GET, REQUEST_FILTERS)
    return _export("requests", RequestRecord, REQUEST_COLUMNS.split(","), selection)


def export_runs(request: HttpRequest) -> StreamingHttpResponse:
    selection = Selection.read(request.GET, RUN_FILTERS)
    return _export("runs", RunRecord, RUN_COLUMNS.split(","), selection)


def _export(
    name: str, model: type[Model], columns: list[str], selection: Selection
) -> StreamingHttpResponse:
    ended = columns.index("ended")

    def following(start: datetime, last_id: int) -> tuple[bytes, datetime, int]:
        """Returns the CSV lines that follow a position, and the position of the last of them.

        Each call makes a query of its own, so that a slow reader keeps no transaction open.
        """
        rest = Selection(start, selection.end, "", selection.filters).narrow(model.objects)
        rest = rest.exclude(ended=start, id__lte=last_id).order_by("ended", "id")
        if rows := list(rest.values_list(*columns, "id")[: limits.EXPORT_ROWS]):
            start, last_id = rows[-1][ended], rows[-1][-1]
        return _lines(row[:-1] for row in rows), start, last_id

    async def body() -> AsyncIterator[bytes]:
        # The mark makes Excel read it as UTF-8.
        lines, start, last_id = codecs.BOM_UTF8 + _lines([columns]), selection.start, 0
        while lines:
            yield lines
            lines, start, last_id = await sync_to_async(following)(start, last_id)

    filename = f"hotloop-{name}-{selection.end:%Y%m%d-%H%M}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingHttpResponse(body(), "text/csv; charset=utf-8", headers=headers)


def _lines(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    # Every text is quoted, or a spreadsheet that splits at semicolons would start a cell in one.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return f"'{value}" if NOT_TEXT.match(value) else value
    if kind is datetime:
        return value.isoformat(timespec="microseconds")
    if kind is UUID:
        return _cell(value.hex)
    return int(value) if kind is bool else value
