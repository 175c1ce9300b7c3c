"""Tries each stated limit at ten times its value, and prints what the refusal cost.

    python -m tests.benchmarks.limits [--only WORD ...]

It starts its own server, and caps the web process's memory. It exits with 1 if anything is let
through, or if a refusal takes over 1 s or 50 MB. For a limit on a count, the time is that of the
slowest refusal, while the growth and the web process's CPU time are over all of them.
 Then come large inputs that are allowed, each
with the longest wait that it caused on another socket. It needs Linux.
"""

import argparse
import asyncio
import json
import re
import resource
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from agent.limits import MAX_TASK_CHARACTERS
from inference import limits as inference
from playground import limits
from playground.api.reading import LARGEST
from tests.benchmarks.load import SOURCE, tiny_stack
from tests.playground.api import oversized
from tests.playground.api.ways import said
from tests.playground.browsing import Guest
from tests.playground.projects import PASSING, run_on
from tests.playground.stack import hotloop, running_stack
from tests.playground.workspaces.visitor import CSRF, Visitor, zipped

TIMES = 10
SECONDS, MEGABYTES, SAVE_SECONDS = 1.0, 50, 0.2
MEMORY_CAP = 1 << 30  # of the web process's data, beyond what it has at the start
TIME_CAP = 60  # seconds, for any one answer
AT_ONCE = 1000  # handshakes. The kernel queues 1,024, and has later clients try again
AFAR = {"Via": "1.1 benchmark"}  # a guest, to whom the limits for each user apply
STRANGER = {"Origin": "https://example.com"}
FORM = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": f"csrftoken={CSRF}"}
ZIP = {"Content-Type": "application/zip"}
HELLO = {"role": "user", "content": "Hi"}
COMPLETE = {"type": "complete", "prefix": "x =", "max_tokens": 1}


class Bench:
    def __init__(self, stack, failures):
        self.stack, self.failures = stack, failures
        self.web = stack.child("playground.server")
        self.web.rlimit(resource.RLIMIT_DATA, (self.web.memory_info().data + MEMORY_CAP,) * 2)
        self.visitor = Visitor(stack)
        self.workspace = self.visitor.workspace({"a.py": "x = 1\n"})

    def forget_peak(self):
        Path(f"/proc/{self.web.pid}/clear_refs").write_text("5")
        self._before, self._cpu_before = self.web.memory_info().rss, self._cpu()

    def _cpu(self):
        return sum(self.web.cpu_times()[:2])

    def report(self, name, seconds, answer, is_right, most=(SECONDS, MEGABYTES)):
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.web.pid}/status").read_text())
        growth = (int(peak[1]) * 1024 - self._before) / 1e6
        is_good = is_right and seconds <= most[0] and growth <= most[1]
        self.failures += [] if is_good else [name]
        mark, answer = " " if is_good else "!", " ".join(answer.split())[:110]
        times = f"{seconds * 1e3:6.0f} ms ({(self._cpu() - self._cpu_before) * 1e3:5.0f} of CPU)"
        print(f"{mark} {name:36} {times} {growth:+5.0f} MB  {answer}", flush=True)

    def refusal(self, name, ask, words):
        self.forget_peak()
        began = time.perf_counter()
        try:
            answer = ask()
        except ConnectionError:
            answer = "The connection was dropped."
        self.report(name, time.perf_counter() - began, _message(answer), words in answer)

    def flood(self, name, ask, most, words, slack=0):
        """Asks ten times as often as is allowed. `ask` gets the number of the try."""
        allowed, slowest = 0, 0.0
        self.forget_peak()
        for number in range(TIMES * most):
            began = time.perf_counter()
            if words in ask(number):
                slowest = max(slowest, time.perf_counter() - began)
            else:
                allowed += 1
                self.forget_peak()
        self.report(name, slowest, f"{allowed:,} let through", most <= allowed <= most + slack)

    def allowed(self, name, ask, words, most=TIME_CAP):
        waits, over = [], threading.Event()
        with self.stack.client() as other:

            def keep_asking():
                while not over.wait(0.002):
                    began = time.perf_counter()
                    other.ask({})  # the web process answers it by itself
                    waits.append(time.perf_counter() - began)

            (asking := threading.Thread(target=keep_asking)).start()
            self.forget_peak()
            began = time.perf_counter()
            try:
                answer = ask()
            finally:
                seconds = time.perf_counter() - began
                over.set()
                asking.join()
        waited = f"others waited up to {max(waits, default=0) * 1e3:.0f} ms"
        waited += "" if words in answer else f": {answer}"
        self.report(name, seconds, waited, words in answer, (most, MEMORY_CAP / 1e6))

    def send(self, method, path, body, headers):
        with oversized.http_connection(self.stack, TIME_CAP) as line:
            line.request(method, path, body, headers)
            response = line.getresponse()
            return f"{response.status} {response.read().decode(errors='replace')}"

    def post(self, path, body, headers=None, method="POST"):
        """Returns a function that sends it, so that making the body is not timed."""
        body = body if isinstance(body, bytes) else _compact(body)
        return partial(self.send, method, path, body, self.visitor.headers | (headers or {}))

    def frame(self, fields):
        text = _compact({"id": 1, **fields})
        return partial(self._exchange, oversized.frame_header(len(text)) + text)

    def _exchange(self, frame):
        with oversized.raw_websocket(self.stack, {}, TIME_CAP) as socket:
            socket.sendall(frame)
            return oversized.next_text(socket) or "The connection was dropped."

    def announce(self, path, length):
        with oversized.raw_connection(self.stack, TIME_CAP) as line:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
            line.sendall(head.encode())
            status, _, text = line.recv(4096).decode().partition("\r\n\r\n")
            return f"{status.split()[1]} {text}"


def _compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _message(answer):
    found = re.search(r'"message": ?"(.*?)"[,}]', answer)
    return found[1] if found else answer


def _tools(count):
    return [{"name": f"t{number}", "type": "function"} for number in range(count)]


def requests(bench):
    messages = [HELLO] * TIMES * inference.MAX_MESSAGES
    tools, files = _tools(TIMES * inference.MAX_TOOLS), TIMES * inference.MAX_CONTEXT_FILES
    call = {"id": "a", "function": {"name": "t", "arguments": "{}"}}
    calls = [{"role": "assistant", "tool_calls": [call] * TIMES * inference.MAX_TOOL_CALLS}]
    chat, members = {"messages": [HELLO]}, _tools(inference.MAX_TOOLS)
    group = {"type": "namespace", "name": "n", "description": "x" * 3_000_000, "tools": members}
    functions = [{"type": "function", "function": {"name": tool["name"]}} for tool in tools]
    schemas = [{"name": tool["name"], "input_schema": {}} for tool in tools]
    cases = [
        ("messages", "/v1/chat/completions", {"messages": messages}, "limit is 4,096"),
        ("messages", "/v1/messages", {"messages": messages}, "limit is 4,096"),
        ("input", "/v1/responses", {"input": messages}, "limit is 4,096"),
        ("tools", "/v1/chat/completions", chat | {"tools": functions}, "limit is 512"),
        ("tools", "/v1/messages", chat | {"tools": schemas}, "limit is 512"),
        ("tools", "/v1/responses", {"input": "Hi", "tools": tools}, "limit is 512"),
        ("a namespace", "/v1/responses", {"input": "Hi", "tools": [group]}, "characters"),
        ("tool calls", "/v1/chat/completions", {"messages": calls}, "limit"),
        ("choices", "/v1/completions", {"prompt": ["x"] * TIMES * limits.CHOICES}, "choices"),
        ("objects", "/v1/completions", {"prompt": [{}] * 9 * LARGEST.nodes}, "too many parts"),
        ("values", "/v1/completions", {"prompt": [1] * 4 * LARGEST.values}, "too many parts"),
        ("unknown fields", "/v1/messages", dict.fromkeys(range(250_000), 1), "fields"),
        ("input_extra", "/infill", {"input_extra": [{"text": ""}] * files}, "limit is 256"),
        ("400,000 input_extra", "/infill", {"input_extra": [{"text": ""}] * 400_000}, "parts"),
        ("characters", "/infill", {"input_prefix": "x" * 40_000_000}, "413"),
        ("bytes", "/v1/messages", bytes(TIMES * limits.BODY_BYTES), "413"),
    ]
    for name, path, body, words in cases:
        bench.refusal(f"{path}: {name}", bench.post(path, body), words)
    body = bytes(TIMES * limits.BODY_BYTES)
    bench.refusal("A stranger's body", bench.post("/infill", body, STRANGER), "401")
    for name, most in (("Any body", limits.FATAL_BODY_BYTES), ("An upload", limits.UPLOAD_BYTES)):
        bench.refusal(name, partial(bench.announce, "/workspaces/import", TIMES * most), "413")


def frames(bench):
    run, context = run_on(PASSING), [{"path": "", "text": ""}] * TIMES * inference.MAX_CONTEXT_FILES
    many_files = dict.fromkeys(range(TIMES * limits.RUN_FILES), "")
    cases = [
        ("bytes", COMPLETE | {"prefix": "x" * TIMES * limits.FRAME_BYTES}, "dropped"),
        ("characters", COMPLETE | {"prefix": "x" * 40_000_000}, "frame_too_large"),
        ("id", COMPLETE | {"id": "x" * TIMES * limits.ID_CHARACTERS}, "id must be"),
        ("messages", {"type": "chat", "messages": [HELLO] * 40_960}, "limit is 4,096"),
        ("context", COMPLETE | {"context": context}, "limit is 256"),
        ("stop strings", COMPLETE | {"stop": ["x"] * TIMES * inference.MAX_STOP_STRINGS}, "64"),
        (
            "a stop string",
            COMPLETE | {"stop": "x" * TIMES * inference.MAX_STOP_CHARACTERS},
            "1,024",
        ),
        ("task", run | {"task": "x" * TIMES * MAX_TASK_CHARACTERS}, "limit is 20,000"),
        ("test_command", run | {"test_command": "x" * 40_960}, "limit is 4,096"),
        ("files", run_on(many_files), "the limit is"),
        ("a path's bytes", run_on({"x" * TIMES * limits.PATH_BYTES: ""}), "limit is 1,024"),
        ("a path's parts", run_on({"a/" * TIMES * limits.PATH_PARTS + "a": ""}), "the limit is"),
    ]
    for name, fields, words in cases:
        bench.refusal(f"A frame: {name}", bench.frame(fields), words)

    def unfinished(headers, count, size):
        start = oversized.frame_header(size + 1) + b"x" * size
        with ExitStack() as sockets:
            for _ in range(count):
                socket = sockets.enter_context(oversized.raw_websocket(bench.stack, headers))
                with suppress(ConnectionError):
                    socket.sendall(start)
            return f"{count} sockets sent {size >> 20} MiB each"

    for name, *case in (
        ("Strangers' long", STRANGER, 12, 60 << 20),
        ("Strangers'", STRANGER, 20, 7 << 20),
        ("Guests'", AFAR, 20, 7 << 20),
    ):
        bench.forget_peak()
        began = time.perf_counter()
        answer = unfinished(*case)
        bench.report(
            f"{name} unfinished frames", (time.perf_counter() - began) / case[1], answer, True
        )


def forms(bench):
    part = b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n\r\n'
    multipart = FORM | {"Content-Type": "multipart/form-data; boundary=b"}
    for name, body, headers, words in (
        ("bytes", b"a=" + b"x" * TIMES * limits.MIB, FORM, "413"),
        ("10,000 fields", b"a=1&" * 10_000, FORM, "limit is 1,000"),
        ("600,000 fields", b"a=1&" * 600_000, FORM, "413"),
        ("600,000 parts", part * 600_000, multipart, "413"),
    ):
        bench.refusal(f"A form: {name}", bench.post("/login", body, headers), words)


def workspaces(bench):
    def upload(name, archive, words):
        bench.refusal(f"A zip: {name}", bench.post("/workspaces/import", archive, ZIP), words)

    def names(count):
        return (f"{number:x}.py" for number in range(count))

    most = limits.UPLOAD_ENTRIES
    upload("entries", oversized.zip_directory(names(TIMES * most)), "200,000")
    upload("a million, understated", oversized.zip_directory(names(10**6), stated=1), "200,000")
    upload("files", oversized.zip_directory(names(TIMES * limits.WORKSPACE_FILES)), "10,000")
    upload("bytes", oversized.zip_directory(names(TIMES * 100), limits.MIB), "100 MiB")
    upload("one file", oversized.zip_directory("a", TIMES * limits.IMPORTED_FILE_BYTES), "20 MiB")
    upload("600 deep", zipped({"a/b/" * 300 + "c.py": ""}), "the limit is")
    listing = {"files": [["a", 0]] * TIMES * most}
    bench.refusal("A folder: entries", bench.post("/workspaces/sift", listing), "200,000")
    save = {"text": "x" * TIMES * limits.EDITABLE_BYTES, "version": 1}
    route = f"/workspaces/{bench.visitor.route(bench.workspace, 'a.py')}"
    bench.refusal("A saved file", bench.post(route, save, method="PUT"), "the limit is")

    # The files are said to be that large, so that nobody has to store 20 GiB.
    full = Visitor(bench.stack)
    file = full.route(full.workspace({"a": "a"}), "a").rpartition("/")[2]
    for number in range(TIMES * 2):
        bench.stack.query(
            "INSERT INTO workspaces_file (workspace_id, path, content, size, encoding, executable, "
            "version) SELECT workspace_id, ?, content, ?, encoding, executable, version "
            "FROM workspaces_file WHERE id = ?",
            *(str(number), limits.STORED_BYTES // 2, int(file)),
        )
    archive = zipped({f"{n}": bytes(limits.IMPORTED_FILE_BYTES) for n in range(5)})
    ask = bench.post("/workspaces/import", archive, ZIP | full.headers)
    bench.refusal("Files in all workspaces", ask, "in all")
    ask = bench.post("/workspaces/", {"name": "a"}, Visitor(bench.stack).headers)
    bench.flood("Workspaces", lambda _: ask(), limits.WORKSPACES, "which is the limit")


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
    """On a server without workers, so that whatever is let through waits."""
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
                    if frame["type"] == "run":  # it waits on, with nobody following it
                        held.close()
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


def large(bench):
    visitor = bench.visitor
    lines = (SOURCE.split("\n") * 3)[:10_000]
    new = "\n".join(f"{line} # new" if n % 20 == 7 else line for n, line in enumerate(lines))
    crlf = "\r\n".join(lines)
    for name, old in (("CRLF", crlf), ("mixed", f"\n{crlf}")):
        workspace = visitor.workspace({"a.txt": old})
        route, save = (
            f"/workspaces/{visitor.route(workspace, 'a.txt')}",
            {"text": new, "version": 1},
        )
        ask = bench.post(route, save, method="PUT")
        bench.allowed(f"Saving 10,000 lines, {name}", ask, "200 {", SAVE_SECONDS)
        ask = bench.post(f"/workspaces/{workspace}/patch", b"", method="GET")
        bench.allowed(f"Their patch, {name}", ask, "200 --- a/", SECONDS)

    # Each is read, checked and queued, and the worker then finds it too long for its context.
    text = (SOURCE * 30)[:3_900_000]
    call = {"id": "a", "type": "function", "function": {"name": "t", "arguments": "{}"}}
    calls = [{"role": "assistant", "tool_calls": [call] * 4}] * inference.MAX_MESSAGES
    blocks = [{"type": "text", "text": "x"}] * (LARGEST.nodes // 6)
    for name, path, body in (
        ("3,900,000 characters", "/v1/chat/completions", {"messages": said(text)}),
        ("16,384 tool calls", "/v1/chat/completions", {"messages": calls}),
        ("50,000 blocks", "/v1/messages", {"messages": said(blocks)}),
        ("50,000 parts", "/v1/responses", {"input": said(blocks)}),
        ("a million token ids", "/v1/completions", {"prompt": [300] * LARGEST.values}),
    ):
        bench.allowed(f"A body of {name}", bench.post(path, body), "400 {")
    frame = bench.frame({"type": "chat", "messages": calls})
    bench.allowed("A frame of 16,384 tool calls", frame, '"id":1')


GROUPS = [requests, frames, forms, workspaces, accounts, rate, large, sockets, queues]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=[group.__name__ for group in GROUPS])
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    with tiny_stack() as stack:
        bench = Bench(stack, [])
        for group in GROUPS:
            if group.__name__ in (options.only or [group.__name__]):
                group(bench)
        if "Traceback" in stack.output:
            print(stack.output[-4000:])
    raise SystemExit(f"Missed: {'; '.join(bench.failures)}" if bench.failures else 0)


if __name__ == "__main__":
    main()
