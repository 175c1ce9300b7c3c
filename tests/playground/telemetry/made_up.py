"""Made-up requests, from a simple model of a worker, so that a test can change one cause."""

import uuid
from datetime import UTC, datetime

import numpy as np
from django.db import connection, transaction

from playground.telemetry.models import RequestRecord

LABELS = {
    "front": "websocket",
    "kind": "completion",
    "owner": "local",
    "worker": "box-1",
    "ending": "stop",
    "error": "",
    "model": "small",
    "engine": "torch",
    "device": "Card",
    "dtype": "bfloat16",
}


def requests(
    count,
    start,
    *,
    seed=0,
    gap=1.0,
    slowness=1.0,
    prompt=500,
    cached=0.9,
    output=60,
    per_pass=3.0,
    queue=1.0,
    **others,
):
    """Columns of records that end `gap` seconds apart. Any argument may be one for each."""
    random = np.random.default_rng([seed, int(start)])

    def noise(sigma):
        return random.lognormal(0, sigma, count)

    prompt_tokens = np.ceil(prompt * noise(0.3))
    cached_tokens = np.floor(prompt_tokens * cached)
    passes = np.ceil(output / per_pass * noise(0.3)) + 1
    output_tokens = np.round(passes * (1 + (per_pass - 1) * noise(0.2)))
    reading_ms = 1 + prompt_tokens / 4000
    decode_ms = (passes - 1) * reading_ms * slowness * noise(0.05) / 0.9
    first_token_ms = (5 + (prompt_tokens - cached_tokens) / 5) * slowness * noise(0.05)
    queue_ms = queue * noise(0.8)
    columns = {
        "ended": start + gap * np.arange(count),
        "elapsed_ms": queue_ms + first_token_ms + decode_ms + 1,
        "queue_ms": queue_ms,
        "first_token_ms": first_token_ms,
        "decode_ms": decode_ms,
        "paused_ms": 0,
        "ranks": 1,
        "tokens_per_second": (output_tokens - 1) / decode_ms * 1000,
        "bandwidth_share": (passes - 1) * reading_ms / decode_ms,
        "passes": passes,
        "prompt_tokens": prompt_tokens,
        "cached_tokens": cached_tokens,
        "output_tokens": output_tokens,
        "accepted_draft_tokens": output_tokens - passes,
        "rejected_draft_tokens": np.maximum(0, 4 * passes - output_tokens),
        "accepted": random.choice([None, False, True], count),
    }
    return {n: np.broadcast_to(v, count) for n, v in (columns | LABELS | others).items()}


def store(*stretches):
    """Straight into the table, which takes a million in seconds."""
    for columns in stretches:
        values = {name: column.tolist() for name, column in columns.items()}
        values["ended"] = [
            datetime.fromtimestamp(t, UTC).replace(tzinfo=None).isoformat(" ")
            for t in values["ended"]
        ]
        values["request_id"] = [uuid.uuid4().hex for _ in values["ended"]]
        table, marks = RequestRecord._meta.db_table, ", ".join(["%s"] * len(values))
        with transaction.atomic(), connection.cursor() as cursor:
            insert = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})"
            cursor.executemany(insert, list(zip(*values.values(), strict=True)))
