"""Ten times as many sockets, requests, runs, sign-ins and keys as are allowed."""

import asyncio
import re
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.limits.bench import AFAR, COMPLETE, FORM, TIMES, Bench
from inference import limits as inference
from playground import limits
from tests.playground.api import oversized
from tests.playground.browsing import Guest
from tests.playground.projects import run_on
from tests.playground.stack import hotloop, running_stack
from tests.playground.workspaces.visitor import CSRF

AT_ONCE = 1000  # handshakes. The kernel queues 1,024, and has later clients try again


def sockets(bench):
    host, port = bench.stack.address.split(":")

    async def hold(reader, writer):
        with closing(writer):
            while ping := await reader.read(4096):
                writer.write(bytes([0x8A, 0x80 | ping[1], 0, 0, 0, 0]) + ping[2:])

    async def burst(count, headers):
        statuses, held = Counter(), []
        room = asyncio.Semaphore(AT_ONCE)

        async def connect():
            async with room:
                reader, writer = await asyncio.open_connection(host, int(port))
                writer.write(oversized.handshake(bench.stack.address, headers))
                status = b"none"
                with suppress(ConnectionError, EOFError):
                    status = (await reader.readuntil(b"\r\n\r\n"))[9:12]
                statuses[status.decode()] += 1
                if status == b"101":
                    held.append(asyncio.create_task(hold(reader, writer)))
                    bench.forget_peak()  # what the allowed ones take is not counted
                else:
                    writer.close()

        await asyncio.gather(*(connect() for _ in range(count)))
        for task in held:
            task.cancel()
        return statuses

    for name, most, headers in (
        ("A user's sockets, at once", limits.SOCKETS_PER_USER, AFAR),
        ("A process's sockets, at once", limits.SOCKETS, {}),
    ):
        began = time.perf_counter()
        statuses = asyncio.run(burst(TIMES * most, headers))
        seconds = time.perf_counter() - began
        answer = f"{dict(statuses)} in {seconds:.1f} s. The time is the mean"
        bench.report(name, seconds / (TIMES * most), answer, statuses["101"] == most)
        time.sleep(10)  # for them to close


def queues(usual):
    """Fills the queues of a server without workers, so that whatever is let through waits."""
    with (
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), "--only=web") as stack,
    ):
        _fill_queues(Bench(stack, usual.failures))


def _fill_queues(bench):
    def filling(name, frame, most, words, per_socket, per_guest):
        with ExitStack() as held:
            clients, guests, taken = {}, {}, 0

            def ask(number):
                nonlocal taken
                guest = guests.setdefault(taken // per_guest, Guest())
                if (place := taken // per_socket) not in clients:
                    clients[place] = held.enter_context(guest.client(bench.stack))
                clients[place].send(frame, id=number)
                answer = clients[place].next(number)
                taken += answer["type"] == "queued"
                return answer.get("code", "")

            bench.flood(name, ask, most, words)
        time.sleep(2)

    everyone, own, whole = inference.MAX_QUEUED, inference.MAX_QUEUED_BY_OWNER, 1 << 30
    filling("A socket's requests", COMPLETE, limits.OPEN_REQUESTS, "too_many", whole, whole)
    filling("An identity's waiting requests", COMPLETE, own, "queue_full", 64, whole)
    filling("All waiting requests", COMPLETE, everyone, "queue_full", 64, 64)
    run = run_on({"test_a.py": "def test_a():\n    import time\n    time.sleep(300)\n"})
    filling("An identity's runs", run, limits.UNFINISHED_RUNS, "too_many_runs", whole, whole)
    waiting = bench.stack.query("SELECT id FROM runs_run WHERE state = 'queued'")
    filling("All waiting runs", run, limits.QUEUED_RUNS - len(waiting), "queue_full", 16, 16)


def rate(bench):
    with bench.stack.client(additional_headers=AFAR) as client:

        def ask(_):
            return client.ask(COMPLETE, max_tokens=-1)[0]["code"]  # it counts, and costs no token

        most = limits.REQUESTS_PER_MINUTE
        bench.flood("Requests a minute", ask, most, "rate_limited", slack=most // 10)


def accounts(bench):
    def submit(path, headers=FORM, **fields):
        return bench.send("POST", path, urlencode(fields | {"csrfmiddlewaretoken": CSRF}), headers)

    most = limits.FAILED_SIGN_INS
    ask = lambda _: submit("/login", username="ada", password="wrong")  # noqa: E731
    bench.flood("Failed sign-ins for a name", ask, most, "Too many")
    ask = lambda number: submit("/login", username=f"u{number}", password="wrong")  # noqa: E731
    bench.flood(
        "Failed sign-ins at an address", ask, limits.FAILED_SIGN_INS_IN_ALL - most, "Too many"
    )

    link = re.search(r"http://[^/]+(\S+)", hotloop("admin", "--data-dir", bench.stack.data).stdout)
    session = re.search(r"hotloop_session=\w+", str(bench.stack.get(link[1]).headers))[0]
    headers = FORM | {"Cookie": f"{FORM['Cookie']}; {session}"}

    def make_key(number):
        submit("/account", headers, action="create_key", name=f"key{number}")
        made = bench.stack.query("SELECT id FROM accounts_apikey WHERE name = ?", f"key{number}")
        return "" if made else "refused"

    bench.flood("API keys", make_key, limits.KEYS, "refused")
