"""Loads request records into a `Table`, through a cache of packed blocks.

Python takes seconds to read a million rows, so each range of `BLOCK_RECORDS` ids is also stored as
one `Block`, column after column. A block is stored once no more records can join it, and code that
changes or deletes a record must delete its block.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, count
from typing import Any

import numpy as np
from django.db import transaction

from playground import limits
from playground.telemetry.analysis.table import Column, Table
from playground.telemetry.models import Block, RequestRecord, Totals

TEXTS = (
    *("front", "client", "kind", "owner", "worker", "ending", "error", "tool"),
    *("model", "engine", "device", "dtype", "kv_dtype"),
)
FIGURES = (
    *("queue_ms", "first_token_ms", "decode_ms", "tokens_per_second", "bandwidth_share", "passes"),
    *("prompt_tokens", "cached_tokens", "output_tokens", "accepted", "paused_ms"),
    *("accepted_draft_tokens", "rejected_draft_tokens", "elapsed_ms", "ranks"),
    *("tool_calls", "experts_per_pass"),
)
TYPES = {"id": "<i8", "ended": "<f8"} | dict.fromkeys(FIGURES, "<f4") | dict.fromkeys(TEXTS, "<u2")
*_starts, ROW_BYTES = accumulate((np.dtype(kind).itemsize for kind in TYPES.values()), initial=0)
OFFSETS = dict(zip(TYPES, _starts, strict=True))
LAYOUT = hashlib.sha256(repr((TYPES, limits.BLOCK_RECORDS)).encode()).hexdigest()[:16]


def load(start: float, end: float) -> Table:
    """Returns the requests that ended from `start` to just before `end`, in seconds since 1970."""
    unpacked = pack()
    stored = Block.objects.filter(layout=LAYOUT, latest__gte=start, earliest__lt=end)
    blocks = {block.number: block for block in stored}
    for number in {*unpacked, *_unpacked()} - blocks.keys():  # others may pack or delete meanwhile
        if block := _build(number):
            blocks[number] = block
    return _join([blocks[number] for number in sorted(blocks)]).between(start, end)


def pack() -> list[int]:
    """Stores each missing block but the last, which may grow, and returns its number in a list."""
    unpacked = list(_unpacked())
    for number in unpacked[:-1]:
        with transaction.atomic():
            Totals.lock()
            if block := _build(number):
                block.save()
    return unpacked[-1:]


def _unpacked() -> Iterator[int]:
    packed = set(Block.objects.filter(layout=LAYOUT).values_list("number", flat=True))
    ids = RequestRecord.objects.order_by("id").values_list("id", flat=True)
    number = 0
    while first := ids.filter(id__gte=number * limits.BLOCK_RECORDS).first():
        number = first // limits.BLOCK_RECORDS
        if number not in packed:
            yield number
        number += 1
        while number in packed:
            number += 1


def _build(number: int) -> Block | None:
    first = number * limits.BLOCK_RECORDS
    records = RequestRecord.objects.filter(id__gte=first, id__lt=first + limits.BLOCK_RECORDS)
    if not (rows := list(records.order_by("ended", "id").values_list(*TYPES))):
        return None
    columns: dict[str, Any] = dict(zip(TYPES, zip(*rows, strict=True), strict=True))
    columns["ended"] = [moment.timestamp() for moment in columns["ended"]]
    labels = {}
    for name in TEXTS:
        codes = _numbering()
        columns[name] = _encode(columns[name], codes)
        labels[name] = list(codes)
    return Block(
        number=number,
        layout=LAYOUT,
        earliest=min(columns["ended"]),
        latest=max(columns["ended"]),
        labels=labels,
        rows=b"".join(np.array(columns[name], kind).tobytes() for name, kind in TYPES.items()),
    )


def _join(blocks: Sequence[Block]) -> Table:
    def joined(name: str) -> Column:
        return np.concatenate([np.empty(0, TYPES[name]), *(_column(b, name) for b in blocks)])

    # Each block is in order, so only a few rows at their edges have to move.
    order = np.argsort(joined("ended"), kind="stable")
    moved = np.flatnonzero(order != np.arange(len(order)))
    sources = order[moved]

    def in_order(column: Column) -> Column:
        column[moved] = column[sources]
        return column

    @cache
    def texts(name: str) -> tuple[list[str], Column]:
        codes = _numbering()
        parts = [_encode(block.labels[name], codes).take(_column(block, name)) for block in blocks]
        return list(codes), in_order(np.concatenate([np.empty(0, np.int32), *parts]))

    def read(name: str) -> Column:
        return texts(name)[1] if name in TEXTS else in_order(joined(name))

    return Table(len(order), read, lambda name: texts(name)[0])


def _column(block: Block, name: str) -> Column:
    size = len(block.rows) // ROW_BYTES
    return np.frombuffer(block.rows, TYPES[name], size, OFFSETS[name] * size)


def _numbering() -> dict[str, int]:
    """Returns a dictionary that gives each new text the next number."""
    return defaultdict(count().__next__)


def _encode(texts: Sequence[str], codes: dict[str, int]) -> Column:
    return np.fromiter(map(codes.__getitem__, texts), np.int32, len(texts))
