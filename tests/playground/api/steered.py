"""The real servers and the real worker, around an engine that writes what a test tells it to."""

import itertools
import json
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import psutil
import redis

from inference.engines.protocol import Pass
from inference.text.tokenizer import Tokenizer
from inference.transport import keys
from inference.worker import startup
from inference.worker.options import Options
from inference.worker.process import Worker
from playground.commands.listener import listen, local_url
from playground.commands.processes.programs import PACKAGE_ROOT, python_environment
from playground.commands.up import _celery, _daphne
from playground.config import Config
from playground.data_folder import DataFolder
from tests.inference import seeded
from tests.playground.databases import database_environment
from tests.playground.stack import PATIENCE, Stack, hotloop, wait_for
from tests.redis_server import private_redis

CONTEXT = 2560
CONTROL = re.compile(r"(<[|/]?\w+\|?>)")
# It has no tools, so the worker teaches the model its own dialect.
TEMPLATE = seeded.TEMPLATE.replace(
    "assistant\n", "assistant\n{% if enable_thinking %}<think>\n{% endif %}{# </think> #}\n"
)


def calling(name, **arguments):
    """A tool call, as a model writes it."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Model:
    """An engine that writes control tokens whole, and all else one byte at a time."""

    name = "steered"

    def __init__(self, folder, context):
        self.tokenizer = Tokenizer(folder)
        self._vocab = json.loads((folder / "config.json").read_text())["vocab_size"]
        self._context = context
        spelt = {self.tokenizer.token_bytes(token): token for token in range(self._vocab)}
        self._byte_tokens = [spelt[bytes([byte])] for byte in range(256)]
        self.busy = False
        self.stalled = False  # while it is, the model seems to be reading a long prompt
        self.says("")

    def says(self, text, *, after="", groups=(1,), then=None):
        """Its next replies. `after` is the user's prefix, whose end it may be asked to write again.

        `groups` are the sizes of its passes. `then` is an error to raise, or "waits" to hang on.
        `text` may be a function, which gets each prompt.
        """
        self._script = text, after.replace("\r\n", "\n").encode(), groups, then
        self.jobs = []

    def read(self):
        """The last prompt, with each control token in «»."""
        job = self.jobs[-1]
        return self.spell(job.prompt[: job.sampling.reply_start], "«{}»").decode()

    def read_before_cursor(self):
        return re.sub(r"«<\|fim_suffix\|>».*«<\|fim_middle\|>»", "", self.read(), flags=re.DOTALL)

    def generate(self, job, cache):
        text, after, groups, then = self._script
        job.check(self._vocab, self._context)
        self.jobs.append(job)
        text = text(self.read()) if callable(text) else text
        # A grammar stops an engine to write what is forced, and then starts it again.
        written = self.spell(job.prompt[job.sampling.reply_start :])
        tokens = self._tokens(text if then else f"{text}<|im_end|>", self._unseen(after), written)
        if job.first_tokens and tokens[:1] and tokens[0] not in job.first_tokens:
            tokens = [max(job.first_tokens, key=lambda token: len(self.spell([token]))), *tokens]
        unwritten, length = iter(tokens[: job.max_tokens]), len(job.prompt)
        cache.tokens[:] = sequence = [*job.prompt]  # the worker counts and reuses what it holds
        self.busy = True
        try:
            while self.stalled:
                time.sleep(0.005)
                yield Pass((), 1, length - 1, 0.005)
            for size in itertools.cycle(groups):
                if not (group := tuple(itertools.islice(unwritten, size))):
                    break
                length += len(group)
                sequence += group
                cache.tokens[:] = sequence[: min(length - 1, cache.capacity)]
                yield Pass(group, len(group), length - 1, 0.001)
            if isinstance(then, Exception):
                raise then
            while then:
                time.sleep(0.005)
                yield Pass((), 1, length, 0.005)
        finally:
            self.busy = False

    def _unseen(self, prefix):
        if not prefix:
            return b""
        seen, ends = self.read_before_cursor().encode(), range(len(prefix), -1, -1)
        return prefix[next(end for end in ends if seen.endswith(prefix[:end][-40:])) :]

    def _respelt(self, end):
        """The prefix's end in the tokenizer's own spelling, which healing asks for."""
        try:
            return self.tokenizer.encode(end.decode())
        except UnicodeDecodeError:  # it begins inside a character
            return [self._byte_tokens[byte] for byte in end]

    def spell(self, tokens, form="{}"):
        controls = self.tokenizer.controls
        names = {token: form.format(name).encode() for name, token in controls.items()}
        return b"".join(names.get(token) or self.tokenizer.token_bytes(token) for token in tokens)

    def _tokens(self, text, start, written):
        """The tokens of `start` and `text`, less those of what is `written` already."""
        tokens = self._respelt(start)
        for part in CONTROL.split(text):
            control = self.tokenizer.controls.get(part)
            tokens += [control] if control else [self._byte_tokens[b] for b in part.encode()]
        assert self.spell(tokens).startswith(written), f"{written} strays from {text!r}"
        while written:
            written = written[len(self.spell([tokens.pop(0)])) :]
        return tokens


class Steered(Stack):
    def __init__(self, url, data, log, celery, model):
        self.url, self.address = url, url.removeprefix("http://")
        self.data, self._log, self.process, self.model = data, log, celery, model
        self.redis = redis.Redis.from_url(DataFolder(data).redis_url)

    def waiting(self):
        """How many requests are queued."""
        return sum(map(self.redis.zcard, keys.QUEUES))

    def last_records(self, count):
        """The front and the acceptance of the latest requests that the telemetry has stored."""
        query = "SELECT front, accepted FROM telemetry_requestrecord ORDER BY id DESC LIMIT ?"
        return [tuple(row.values()) for row in reversed(self.query(query, count))]

    def key(self, *words):
        done = hotloop("key", *words, "--data-dir", self.data)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@contextmanager
def steered_stack(folder, context=CONTEXT):
    """The servers and a worker. Unless `folder` has a checkpoint, a tiny one is written there."""
    data, log = folder / "data", folder / "output.txt"
    if not (folder / "config.json").exists():
        seeded.write_model(folder, max_position_embeddings=context)
        seeded.write_tokenizer(folder)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    assert hotloop("key", "list", "--data-dir", data).returncode == 0  # which makes the database
    environment = python_environment() | {
        **database_environment(data),
        "HOTLOOP_DATA_DIR": str(data),
        "DJANGO_SETTINGS_MODULE": "playground.settings",
    }
    with ExitStack() as running:
        redis_url = running.enter_context(private_redis(data))
        listener = running.enter_context(listen("127.0.0.1", 0))
        output = running.enter_context(log.open("w"))
        processes = []
        for program in (_daphne(listener), _celery(Config.from_environment(str(data)))):
            process = subprocess.Popen(
                program.command,
                cwd=PACKAGE_ROOT,
                env=environment,
                pass_fds=program.pass_fds,
                stdout=output,
                stderr=output,
            )
            processes.append(process)
            running.callback(process.wait, PATIENCE)
            running.callback(process.send_signal, signal.SIGINT)
        model = running.enter_context(steered_worker(folder, redis_url, context=context))
        stack = Steered(local_url(listener), data, log, process, model)
        stack.web = psutil.Process(processes[0].pid)
        wait_for(lambda: stack.get("/health").status == 200, "the worker")
        yield stack


@contextmanager
def steered_worker(folder, redis_url, name="steered", context=CONTEXT):
    options = Options(redis_url, str(folder), "cpu", "float32", context)
    model = Model(folder, context)
    runtime = startup.start(options, "steered", lambda info: None)
    worker = Worker(options)

    def start(options, worker_id, announce):
        return replace(runtime, engine=model, info=replace(runtime.info, id=worker_id, model=name))

    thread = threading.Thread(target=worker.run)
    with patch.object(startup, "start", start):
        thread.start()
        wait_for(lambda: worker._info.state == "ready", "the worker")
    try:
        yield model
    finally:
        worker._broker.closing.set()
        thread.join()
