"""One request's work on the engine: in one slice, or in several if it is interrupted."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace

from inference.engines.cache import KVCache
from inference.engines.meter import Meter
from inference.engines.protocol import Engine, Job, Pass
from inference.engines.token_set import NO_TOKENS
from inference.errors import InferenceError
from inference.events import Done, FinishReason, Stats
from inference.request import Request
from inference.text.constraint import Constraint
from inference.text.grammar import refusal
from inference.text.matcher import Matcher
from inference.text.prompter import Prepared
from inference.worker.link import Claim
from inference.worker.outbox import Outbox
from inference.worker.runtime import Runtime
from inference.worker.steering import Steering

THREAD_WAIT = 0.001  # seconds between looks at the queue, while another thread works
GRAMMAR_TIMEOUT = 10.0

# Takes a step's seconds, and whether it only read again what a cache had held. Returns whether the
# slice is to end.
AfterStep = Callable[[float, bool], bool]


class Clock:
    """The time that a request has had on this worker, apart from its pauses."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._stopped: float | None = None
        self.paused = 0.0

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began - self.paused

    def pause(self) -> None:
        self._stopped = time.perf_counter()

    def resume(self) -> bool:
        """Returns whether it had been paused."""
        stopped, self._stopped = self._stopped, None
        if stopped is not None:
            self.paused += time.perf_counter() - stopped
        return stopped is not None


class Generation:
    """A slice is a job whose prompt ends with what has been written, so none is written twice.

    Sampling depends only on the seed and the position, so slicing doesn't change the text.
    """

    def __init__(
        self,
        runtime: Runtime,
        claim: Claim,
        outbox: Outbox,
        clock: Clock,
        request: Request,
        prepared: Prepared,
    ) -> None:
        self._runtime, self._claim, self._outbox, self._clock = runtime, claim, outbox, clock
        self._request, self._prepared = request, prepared
        self._reply = self._prepared.reply
        self._job = replace(self._prepared.job, drafts=self._request.drafts)
        self._meter = Meter(runtime.weights, runtime.info.read_ceiling)
        self._written: list[int] = []
        self.cache: KVCache | None = None  # that its latest slice used
        self._furthest = 0  # the most tokens that a cache has held for it
        self._cached_tokens = self._drafted = self._accepted = 0
        self._first_token_ms: float | None = None
        self._reason: FinishReason | None = None
        self._engine: Engine = runtime.engine
        self._compiling: Future[Matcher] | None = None
        outbox.take_parts = self._reply.take_parts
        if self._request.count_only:
            self._reason = "length"
        elif self._prepared.grammar:
            self._compiling = runtime.grammars.compile(self._request.owner, self._prepared.grammar)
        else:
            self._begin(self._prepared.constraint)

    @property
    def over(self) -> bool:
        return self._reason is not None

    @property
    def is_compiling(self) -> bool:
        return self._compiling is not None

    def write_slice(self, after_step: AfterStep) -> None:
        if self._compiling:
            self._wait_for_grammar(self._compiling, after_step)
            return
        job = self._rest_of_job()
        with self._runtime.caches.borrow(self._request, job.prompt, job.max_tokens) as cache:
            if self.cache is None:
                self._cached_tokens = len(cache.tokens)
            self.cache = cache
            with closing(self._engine.generate(job, cache)) as passes:
                for step in passes:
                    self._claim.link.progressed = time.monotonic()
                    advances = step.tokens or step.positions > self._furthest
                    self._take(step)
                    if after_step(step.seconds, not advances):
                        break
            cache.truncate(len(self._job.prompt) + len(self._written))

    def finish(self) -> Done | None:
        """None if the worker is stopping, and another must write the rest."""
        if self._reason:
            self._outbox.hold(self._reply.flush())
        elif self._outbox.wanted:
            return None
        reason, notice = self._reason or "cancelled", self._prepared.notice
        return Done(reason, self._stats(), notice, stop_string=self._reply.stop_string)

    def _wait_for_grammar(self, compiling: Future[Matcher], after_step: AfterStep) -> None:
        """Waits only a moment, and then looks for a cancel or a keystroke."""
        began = time.perf_counter()
        if wait([compiling], THREAD_WAIT).done:
            self._compiling = None
            self._begin(compiling.result())
        elif self._clock.elapsed < GRAMMAR_TIMEOUT:
            self._outbox.send()
            after_step(time.perf_counter() - began, False)
        else:
            compiling.cancel()
            raise refusal(f"compiling took more than {GRAMMAR_TIMEOUT:g} seconds")

    def _begin(self, constraint: Constraint | None) -> None:
        if constraint:
            self._engine = Steering(self._engine, constraint, self._runtime.weights.device.type)
        if self._claim.sent:
            self._catch_up(constraint)

    def _catch_up(self, constraint: Constraint | None) -> None:
        """Reads what earlier workers wrote as if it were its own, which restores what they held."""
        sent = self._claim.sent
        self._written = [token for delta in sent for token in delta.retyped_ids + delta.token_ids]
        allowed = not constraint or all(map(constraint.advance, self._written))
        text, count = self._reply.feed(self._written) if allowed else ("", 0)
        self._reply.take_parts()  # they were sent with their tokens
        if count < len(self._written) or not text.startswith("".join(d.text for d in sent)):
            raise InferenceError(
                "worker_lost",
                "The inference worker stopped during this reply, and the next can't go on from it. "
                "Check that all workers have the same version and model files, and try again.",
            )
        self._outbox.hold(text[sum(len(delta.text) for delta in sent) :])
        self._note_end()

    def _note_end(self) -> None:
        if self._reply.ended:
            self._reason = self._reply.finish_reason
        elif self._tokens_left <= 0:
            self._reason = "length"

    def _rest_of_job(self) -> Job:
        """Once a request has been paused, the next keystroke is likely to come soon."""
        job = replace(self._job, short_chunks=True) if self._clock.paused else self._job
        if not self._written:
            return job
        prompt = (*job.prompt, *self._written)
        left = self._tokens_left
        return replace(job, prompt=prompt, max_tokens=left, first_tokens=NO_TOKENS)

    @property
    def _tokens_left(self) -> int:
        """Those that only write the prompt's end again take room, but aren't part of the reply."""
        room = self._runtime.info.context - len(self._job.prompt) - len(self._written)
        return min(self._job.max_tokens - self._outbox.token_count, room)

    def _take(self, step: Pass) -> None:
        known = len(self._job.prompt) + len(self._written)
        rereads = step.positions - step.width < self._furthest  # after its cache was taken
        if not step.tokens:
            self._furthest = max(self._furthest, step.positions)
            if self._clock.paused:
                self._outbox.send()  # which brings back word of that keystroke
            else:
                self._outbox.add("", ())
            return
        if self._request.max_tokens == 0:
            self._reason = "length"
            return

        text, count = self._reply.feed(step.tokens)
        self._written += step.tokens[:count]  # a pass can overshoot a stop string
        tokens = tuple(self._written[self._reply.retyped + self._outbox.token_count :])
        if tokens and self._first_token_ms is None:
            self._first_token_ms = round(self._clock.elapsed * 1000, 3)
        if not self._outbox.token_count:
            self._outbox.retyped = tuple(self._written[: self._reply.retyped])
        self._outbox.add(text, tokens)
        sampled = len(step.tokens) - step.forced
        self._furthest = known + min(count, sampled) - 1
        self._drafted += step.positions - known
        self._accepted += min(count, max(sampled - 1, 0))
        if rereads:
            self._meter.passes += 1  # most of its time was prefill
        else:
            self._meter.add(step if tokens == step.tokens else replace(step, tokens=tokens))
        self._note_end()

    def _stats(self) -> Stats:
        meter, info = self._meter, self._runtime.info
        layers = self._runtime.weights.architecture.layers
        experts = next((layer.experts for layer in layers if layer.experts), None)
        return Stats(
            queue_ms=round(self._claim.queue_ms, 3),
            first_token_ms=self._first_token_ms,
            tokens_per_second=meter.tokens_per_second,
            passes=meter.passes,
            bandwidth_share=meter.bandwidth_share,
            prompt_tokens=len(self._job.prompt),
            cached_tokens=self._cached_tokens,
            output_tokens=self._outbox.token_count,
            engine=self._runtime.engine.name,
            device=info.device,
            model=info.model,
            dtype=info.dtype,
            ranks=info.ranks,
            decode_ms=round(meter.timed_seconds * 1000, 3) or None,
            paused_ms=round(self._clock.paused * 1000, 3),
            accepted_draft_tokens=self._accepted,
            rejected_draft_tokens=self._drafted - self._accepted,
            prompt_cut=bool(self._prepared.notice),
            reasoning_tokens=self._reply.reasoning_tokens,
            kv_dtype=info.kv_dtype,
            experts=experts.count if experts else None,
            experts_per_token=experts.chosen if experts else None,
            experts_per_pass=meter.routing().get("experts_per_layer"),
        )
