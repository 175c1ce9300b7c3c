"""Streams records as CSV, a few at a time."""

import codecs
import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db.models import Model
from django.http import HttpRequest, StreamingHttpResponse

from playground import limits
from playground.telemetry.dashboard.selection import REQUEST_FILTERS, RUN_FILTERS, Selection
from playground.telemetry.models import RequestRecord, RunRecord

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
