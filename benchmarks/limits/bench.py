"""Sends input to a web process whose memory is capped, and reports what each answer cost."""

import json
import re
import resource
import threading
import time
from functools import partial
from pathlib import Path

from tests.playground.api import oversized
from tests.playground.workspaces.visitor import CSRF, Visitor

TIMES = 10
SECONDS, MEGABYTES = 1.0, 50
MEMORY_CAP = 1 << 30  # of the web process's data, beyond what it has at the start
TIME_CAP = 60  # seconds, for any one answer
AFAR = {"Via": "1.1 benchmark"}  # a guest, to whom the limits for each user apply
FORM = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": f"csrftoken={CSRF}"}
ZIP = {"Content-Type": "application/zip"}
COMPLETE = {"type": "complete", "prefix": "x =", "max_tokens": 1}


class Bench:
    def __init__(self, stack, failures):
        self.stack, self.failures = stack, failures
        self.web = stack.child("playground.commands.web")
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
        """Returns a function that sends the body, so that making the body is not timed."""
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
