"""Reads records into a table. Python takes seconds over a million rows, so they are kept packed.

A block is the records of one stretch of ids, column after column. It is stored once no more can
join it, and whoever changes or deletes a record deletes its block.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

import numpy as np
from django.db import transaction

from playground.telemetry import limits
from playground.telemetry.analysis.table import Column, Table
from playground.telemetry.models import Block, RequestRecord, Totals

TEXTS = (
    "front",
    "kind",
    "owner",
    "worker",
    "ending",
    "error",
    "model",
    "engine",
    "device",
    "dtype",
)
FIGURES = (
    *("queue_ms", "first_token_ms", "decode_ms", "tokens_per_second", "bandwidth_share", "passes"),
    *("prompt_tokens", "cached_tokens", "output_tokens", "accepted", "paused_ms"),
    *("accepted_draft_tokens", "rejected_draft_tokens"),
)
TYPES = {"id": "<i8", "ended": "<f8"} | dict.fromkeys(FIGURES, "<f4") | dict.fromkeys(TEXTS, "<u2")
*_starts, ROW_BYTES = accumulate((np.dtype(kind).itemsize for kind in TYPES.values()), initial=0)
OFFSETS = dict(zip(TYPES, _starts, strict=True))
LAYOUT = hashlib.sha256(repr((TYPES, limits.BLOCK_RECORDS)).encode()).hexdigest()[:16]


def load(start: float, end: float) -> Table:
    """The requests that ended from `start` to just before `end`, in seconds since 1970."""
    newest = pack()
    stored = Block.objects.filter(layout=LAYOUT, latest__gte=start, earliest__lt=end)
    blocks = {block.number: block for block in stored}
    # Feedback may have deleted one just now.
    for number in {*newest, *_unpacked()} - blocks.keys():
        if block := _build(number):
            blocks[number] = block
    table = _join([blocks[number] for number in sorted(blocks)])
    return table.take(np.argsort(table["ended"], kind="stable")).between(start, end)


def pack() -> list[int]:
    """Stores each full block that is missing. Returns the number of the one that isn't full."""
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
    if not (rows := list(records.order_by("id").values_list(*TYPES))):
        return None
    columns = dict(zip(TYPES, map(list, zip(*rows, strict=True)), strict=True))
    columns["ended"] = [moment.timestamp() for moment in columns["ended"]]
    labels = {}
    for name in TEXTS:
        codes: dict[str, int] = {}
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
    @cache
    def texts(name: str) -> tuple[list[str], Column]:
        codes: dict[str, int] = {}
        parts = [
            np.array(_encode(block.labels[name], codes), np.int32).take(_column(block, name))
            for block in blocks
        ]
        return list(codes), np.concatenate([np.empty(0, np.int32), *parts])

    def read(name: str) -> Column:
        if name in TEXTS:
            return texts(name)[1]
        return np.concatenate([np.empty(0, TYPES[name]), *(_column(b, name) for b in blocks)])

    size = sum(len(block.rows) for block in blocks) // ROW_BYTES
    return Table(size, read, lambda name: texts(name)[0])


def _column(block: Block, name: str) -> Column:
    size = len(block.rows) // ROW_BYTES
    return np.frombuffer(block.rows, TYPES[name], size, OFFSETS[name] * size)


def _encode(texts: Sequence[str], codes: dict[str, int]) -> list[int]:
    """New texts are added to `codes`."""
    return [codes.setdefault(text, len(codes)) for text in texts]
