"""An OpenAI-compatible server on loopback that answers as it is told to."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SILENCE = object()  # in place of a chunk: nothing more comes until the client leaves


@dataclass
class Refusal:
    status: int
    message: str
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def says(text):
    return [chunk(content=text[:3]), chunk(content=text[3:]), chunk("stop")]


def calls(name, /, **arguments):
    text = json.dumps(arguments)
    first = {"index": 0, "id": "x", "function": {"name": name, "arguments": text[:1]}}
    rest = {"index": 0, "function": {"arguments": text[1:]}}
    return [chunk(tool_calls=[first]), chunk(tool_calls=[rest]), chunk("tool_calls")]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        answer = self.server.answer(body)
        with suppress(OSError):
            self.refuse(answer) if isinstance(answer, Refusal) else self.stream(answer)

    def refuse(self, refusal):
        self.send_response(refusal.status)
        for name, value in {"Content-Type": "application/json", **refusal.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": refusal.message}}).encode())

    def stream(self, chunks):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for piece in chunks:
            if piece is SILENCE:
                self.rfile.read(1)
                self.server.left.set()
                return
            self.wfile.write(f"data: {json.dumps(piece)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def openai_server(*answers):
    """Each answer is a list of chunks, a `Refusal`, or a function of the body. The last repeats."""

    def answer(body):
        found = answers[min(len(server.bodies), len(answers)) - 1]
        return found(body) if callable(found) else found

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.bodies, server.headers = answer, [], []
        server.left = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
