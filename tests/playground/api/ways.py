"""Every way to ask for text, behind one call, so that one test can run on each."""

import http.client
import json
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from tests.playground.api.editor import inline, menu
from tests.playground.stack import PATIENCE

COMPLETING = ["socket", "openai", "openai-stream", "infill", "infill-stream", "lsp", "lsp-menu"]
CONTINUING = ["raw", "raw-stream"]
CHATTING = ["socket-chat", "chat", "chat-stream"]
ALL = COMPLETING + CONTINUING + CHATTING
WITH_OPTIONS = [way for way in ALL if not way.startswith("lsp")]
STREAMING = [way for way in ALL if way.startswith("socket") or way.endswith("stream")]


@dataclass
class Answer:
    """It fills as `more` is read."""

    more: object = None
    pieces: list = field(default_factory=list)
    finish: str = ""
    notice: str = ""
    error: str = ""

    @property
    def text(self):
        return "".join(self.pieces)

    def read_until(self, text):
        while len(self.text) < len(text):
            self.pieces.append(next(self.more))


def said(content):
    return [{"role": "user", "content": content}]


@contextmanager
def posting(server, path, body, headers=None):
    """The connection, once the request is sent."""
    with closing(http.client.HTTPConnection(server.address, timeout=PATIENCE)) as connection:
        content = body if isinstance(body, bytes) else json.dumps(body)
        connection.request("POST", path, content, headers or {})
        yield connection


def post(server, path, body, headers=None):
    """The status, and the answer's text."""
    with posting(server, path, body, headers) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def objects_of(response):
    if response.headers["content-type"] != "text/event-stream":
        yield json.load(response)
        return
    for line in response:
        if line not in (b"\n", b"data: [DONE]\n") and not line.startswith(b"event: "):
            yield json.loads(line.removeprefix(b"data: "))


class Front:
    def __init__(self, way, server, editor):
        self.way, self._server, self._editor = way, server, editor

    def ask(self, prefix, suffix="", **options):
        with self.asking(prefix, suffix, **options) as answer:
            answer.pieces += answer.more
        return answer

    @contextmanager
    def asking(self, prefix, suffix="", **options):
        """The request is sent on entering, and its client leaves on exit."""
        answer = Answer()
        begin = {"socket": self._socket, "lsp": self._lsp}.get(self.way.split("-")[0], self._http)
        with closing(begin(answer, prefix, suffix, options)) as answer.more:
            next(answer.more)
            yield answer

    def _socket(self, answer, prefix, suffix, options):
        frame = {"type": "complete", "prefix": prefix, "suffix": suffix}
        if self.way == "socket-chat":
            frame = {"type": "chat", "messages": said(prefix + suffix)}
        with self._server.client() as client:
            client.send(frame, id=1, **options)
            yield
            while (reply := client.next(1))["type"] not in ("done", "error"):
                yield reply.get("text", "")
        answer.finish, answer.error = reply.get("finish_reason"), reply.get("code", "")
        answer.notice = reply.get("notice") or ""

    def _http(self, answer, prefix, suffix, options):
        kind, _, stream = self.way.partition("-")
        path, body = {
            "openai": ("/v1/completions", {"prompt": prefix, "suffix": suffix}),
            "raw": ("/v1/completions", {"prompt": prefix}),
            "chat": ("/v1/chat/completions", {"messages": said(prefix + suffix)}),
            "infill": ("/infill", {"input_prefix": prefix, "input_suffix": suffix}),
        }[kind]
        if kind == "infill" and "max_tokens" in options:
            body["n_predict"] = options.pop("max_tokens")
        with posting(self._server, path, {**body, **options, "stream": bool(stream)}) as connection:
            yield
            with connection.getresponse() as response:
                for sent in objects_of(response):
                    _note_ending(answer, sent)
                    yield text_in(sent)

    def _lsp(self, answer, prefix, suffix, options):
        editor, lines = self._editor, prefix.split("\n")
        column, logged = len(lines[-1].encode("utf-16-le")) // 2, len(editor.log)
        with editor.file(prefix + suffix) as file:
            question = (menu if self.way == "lsp-menu" else inline)(file, len(lines) - 1, column)
            request_id, result = editor.send(*question)
            try:
                yield
                items = result.result(PATIENCE).items
            finally:
                if not result.done():
                    editor.cancel(request_id)
        answer.notice = "".join(editor.log[logged:])
        for item in items:
            if self.way == "lsp":
                yield item.insert_text
            else:  # it starts with the word that it replaces
                yield item.text_edit.new_text[column - item.text_edit.range.start.character :]


def text_in(sent):
    part = sent["choices"][0] if "choices" in sent else sent
    part = part.get("delta") or part.get("message") or part
    return "" if "error" in sent else part["text" if "text" in part else "content"]


def _note_ending(answer, sent):
    part = sent["choices"][0] if "choices" in sent else sent
    finish = part.get("finish_reason") or part.get("stop_type")
    answer.finish = {"eos": "stop", "limit": "length"}.get(finish, finish)
    answer.notice = part.get("notice") or ""
    answer.error = sent["error"]["code"] if "error" in sent else ""
