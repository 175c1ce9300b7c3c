"""The dashboard over a million made-up records on SQLite, through a real `hotloop up`.

    python -m benchmarks dashboard

The records all lie in the last day, so every page reads all of them. Their last tenth is slower,
so that there are slowdowns to explain. It exits with 1 if a target is missed.
"""

import argparse
import http.client
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from playground.commands.database import prepare_database
from playground.config import Config
from tests.playground.stack import PATIENCE, running_stack

PAGE_SECONDS = 1.0
EXPORT_BYTES = 50e6  # that the server may grow by
REPEATS = 3
SECONDS = 22 * 3600
STRETCH = 50_000
REQUESTS_A_RUN = 50
TURNS = 4
USERS = [f"guest-{number:032x}" for number in range(1000)]


def fill(count):
    from playground.telemetry.analysis.blocks import pack
    from playground.telemetry.models import RunRecord
    from tests.playground.telemetry.made_up import requests, store

    random, start, gap = np.random.default_rng(0), time.time() - SECONDS, SECONDS / count
    for first in range(0, count, STRETCH):
        size, late = min(STRETCH, count - first), first >= 0.9 * count
        labels = {
            "owner": USERS,
            "kind": ["completion", "completion", "completion", "chat", "edit", "raw"],
            "front": ["websocket", "openai", "infill", "lsp", "agent"],
            "model": ["small", "large"],
            "engine": ["torch", "monokernel"],
            "kv_dtype": ["bfloat16", "fp8"],
            "client": ["browser", "claude-cli", "codex_exec", "opencode", "OpenAI/Python", "curl"],
            "tool": ["", "", "", "read", "edit", "bash"],
            "tool_calls": [0, 1, 2],
            "experts_per_pass": [8, 12, 20],
            "worker": [f"box-{number}" for number in range(8)],
            "ending": ["stop", "length", "cancelled", "left"],
        }
        store(
            requests(
                size,
                start + first * gap,
                gap=gap,
                prompt=random.lognormal(6.5, 1, size),
                slowness=1.5 if late else 1,
                queue=80 if late else 1,
                **{name: random.choice(choices, size) for name, choices in labels.items()},
            )
        )
    parts = ("queue", "prefill", "decode", "tests")
    runs = RunRecord.objects.bulk_create(
        RunRecord(
            run_id=uuid.uuid4(),
            conversation=uuid.UUID(int=first // REQUESTS_A_RUN // TURNS),
            ended=datetime.fromtimestamp(start + first * gap, UTC),
            elapsed_ms=4000,
            owner=USERS[first // REQUESTS_A_RUN % len(USERS)],
            status="passed" if random.random() < 0.7 else "failed",
            attempts=10,
            spans=[[parts[n % 4], n // 4, 100 * n, 90] for n in range(40)],
        )
        for first in range(0, count, REQUESTS_A_RUN)
    )
    began = time.perf_counter()
    pack()  # as the upkeep does, a block at a time, while records arrive
    print(
        f"{count:,} requests and {len(runs):,} runs. Packing: {time.perf_counter() - began:.1f} s"
    )


def sign_in(stack):
    from playground.telemetry.sign_in import link

    cookies = stack.get(link("admin").removeprefix(stack.url)).headers.get_all("Set-Cookie")
    return {"Cookie": "; ".join(cookie.partition(";")[0] for cookie in cookies)}


def time_page(stack, session, path):
    server, seconds = stack.child("playground.commands.web"), []
    cpu = -sum(server.cpu_times()[:2])
    for _ in range(REPEATS):
        began = time.perf_counter()
        response = stack.get(path, session)
        seconds.append(time.perf_counter() - began)
        assert response.status == 200, (path, response.status)
    cpu += sum(server.cpu_times()[:2])
    times = (statistics.median(seconds), max(seconds), cpu / REPEATS)
    print("{:5.2f} s, at worst {:5.2f} s, CPU {:5.2f} s ".format(*times), path, flush=True)
    return max(seconds) < PAGE_SECONDS


def measure_export(stack, session, count):
    """Measures the server's memory in an export whose reader pauses, as a slow network would."""
    server = stack.child("playground.commands.web")
    before = peak = server.memory_info().rss
    lines = size = 0
    began = time.perf_counter()
    with closing(http.client.HTTPConnection(stack.address, timeout=PATIENCE)) as connection:
        connection.request("GET", "/admin/requests.csv", headers=session)
        response = connection.getresponse()
        time.sleep(10)
        while piece := response.read(1 << 20):
            lines, size = lines + piece.count(b"\n"), size + len(piece)
            peak = max(peak, server.memory_info().rss)
    assert lines == count + 1, lines
    print(
        f"The export: {size / 1e6:.0f} MB in {time.perf_counter() - began - 10:.0f} s, after a "
        f"pause of 10 s. The server grew from {before / 1e6:.0f} to {peak / 1e6:.0f} MB.",
        flush=True,
    )
    return peak - before < EXPORT_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="keep them here, to use again for two hours")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, count = options.folder or Path(name), options.records
        prepare_database(Config.from_environment(str(folder / "data")))
        from playground.telemetry.models import RequestRecord, RunRecord

        if not RunRecord.objects.exists():
            fill(count)
        request_id, run_id = (
            RequestRecord.objects.last().request_id,
            RunRecord.objects.last().run_id,
        )
        print(f"The database: {(folder / 'data/hotloop.sqlite3').stat().st_size / 1e6:.0f} MB")
        paths = [
            *("", "charts/", "charts/?by=owner", "charts/?model=small&kind=chat"),
            *("requests/", "requests/?sort=queue_ms&page=9999", f"requests/{request_id}/"),
            *("runs/", f"runs/{run_id}/", f"conversations/{uuid.UUID(int=0)}/"),
            *("benchmarks/", "ceiling/"),
        ]
        with running_stack(folder, "--only=web") as stack:
            session = sign_in(stack)
            met = [measure_export(stack, session, count)]  # first, while the server is small
            met += [time_page(stack, session, f"/admin/{path}") for path in paths]
            met.append(time_page(stack, session, "/metrics"))
            memory = stack.child("playground.commands.web").memory_info().rss
            print(f"The server then holds {memory / 1e6:.0f} MB.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
