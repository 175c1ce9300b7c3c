"""Replays recorded replies, to measure what drafting gains on real text without the real weights.

The engine does all of its usual work, and each token that it samples is then replaced by the
recorded one. The drafter sees the prompt, and each token only once it has been written.
"""

import gzip
import json
import statistics
import zlib
from dataclasses import replace
from pathlib import Path

from inference.bench.workloads import Row, Subject
from inference.engines.cache import KVCache
from inference.engines.protocol import Engine, Job
from inference.errors import InferenceError

GZIP_MAGIC = b"\x1f\x8b"


def read_recordings(path: Path) -> list[Job]:
    """JSON Lines, gzipped or not, each with `prompt_ids` and `reply_ids`."""
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data
        lines = data.decode(json.detect_encoding(data)).split("\n")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InferenceError("bad_replay", f"Can't read {path}: {error}") from None
    numbered = enumerate(lines, start=1)
    jobs = [_job(line, f"Line {number} of {path}") for number, line in numbered if line.strip()]
    if not jobs:
        raise InferenceError("bad_replay", f"{path} holds no recordings.")
    return jobs


def _job(line: str, where: str) -> Job:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise InferenceError("bad_replay", f"{where} is not JSON: {error}") from None
    for field in ("prompt_ids", "reply_ids"):
        ids = record.get(field) if isinstance(record, dict) else None
        if not (isinstance(ids, list) and ids and all(type(token) is int for token in ids)):
            raise InferenceError("bad_replay", f"{where} needs {field}, a list of token ids.")
    reply = tuple(record["reply_ids"])
    return Job(tuple(record["prompt_ids"]), len(reply), script=reply)


def replay(subject: Subject, engine: Engine, jobs: list[Job]) -> Row:
    """Counts are sums over the replies, and `tokens_per_second` is their total over their time."""
    cache = KVCache(subject.model.weights, subject.model.context)
    subject.time(engine, replace(jobs[0], max_tokens=1), cache)
    total = subject.meter()
    runs = []
    for job in jobs:
        cache.truncate(0)
        runs.append(subject.time(engine, job, cache, total))
    speeds = [run.tokens_per_second for run in runs if run.tokens_per_second]
    summed = replace(
        runs[0],
        first_token_ms=statistics.median(run.first_token_ms or 0 for run in runs),
        tokens_per_second=total.tokens_per_second,
        bandwidth_share=total.bandwidth_share,
        passes=total.passes,
        prompt_tokens=sum(run.prompt_tokens for run in runs),
        output_tokens=sum(run.output_tokens for run in runs),
        accepted_draft_tokens=sum(run.accepted_draft_tokens for run in runs),
        rejected_draft_tokens=sum(run.rejected_draft_tokens for run in runs),
        decode_ms=total.timed_seconds * 1e3 or None,
    )
    median = statistics.median(speeds) if speeds else None
    workload = f"{len(jobs)} replayed, {'draft table' if subject.draft_table else 'drafts'}"
    return subject.row(workload, summed, median_tokens_per_second=median, **total.routing())
