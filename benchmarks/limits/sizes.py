"""Bodies, frames, forms and uploads that are ten times too large."""

import time
from contextlib import ExitStack, suppress
from functools import partial

from agent.limits import MAX_TASK_CHARACTERS
from benchmarks.limits.bench import AFAR, COMPLETE, FORM, TIMES, ZIP
from inference import limits as inference
from playground import limits
from playground.parsing.reading import LARGEST
from tests.playground.api import oversized
from tests.playground.projects import PASSING, run_on
from tests.playground.workspaces.visitor import Visitor, zipped

UNAUTHENTICATED = {"Origin": "https://example.com"}
HELLO = {"role": "user", "content": "Hi"}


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
        ("values", "/v1/chat/completions", {"stop": [1] * 4 * LARGEST.values}, "too many parts"),
        ("unknown fields", "/v1/messages", dict.fromkeys(range(250_000), 1), "fields"),
        ("input_extra", "/infill", {"input_extra": [{"text": ""}] * files}, "limit is 256"),
        ("400,000 input_extra", "/infill", {"input_extra": [{"text": ""}] * 400_000}, "parts"),
        ("characters", "/infill", {"input_prefix": "x" * 40_000_000}, "413"),
        ("bytes", "/v1/messages", bytes(TIMES * limits.BODY_BYTES), "413"),
    ]
    for name, path, body, words in cases:
        bench.refusal(f"{path}: {name}", bench.post(path, body), words)
    body = bytes(TIMES * limits.BODY_BYTES)
    bench.refusal("An unauthenticated body", bench.post("/infill", body, UNAUTHENTICATED), "401")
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
        ("Unauthenticated clients' long", UNAUTHENTICATED, 12, 60 << 20),
        ("Unauthenticated clients'", UNAUTHENTICATED, 20, 7 << 20),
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
