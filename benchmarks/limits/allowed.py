"""The largest inputs that are allowed, and how long each makes another socket wait."""

from benchmarks.limits.bench import SECONDS
from benchmarks.load import SOURCE
from inference import limits as inference
from playground.parsing.reading import LARGEST
from tests.playground.api.ways import said

SAVE_SECONDS = 0.2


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
        ("two million token ids", "/v1/completions", {"prompt": [[300] * 16_000] * 128}),
    ):
        bench.allowed(f"A body of {name}", bench.post(path, body), "400 {")
    frame = bench.frame({"type": "chat", "messages": calls})
    bench.allowed("A frame of 16,384 tool calls", frame, '"id":1')
