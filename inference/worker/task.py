"""A request that the worker has taken, from its payload to its last event."""

import logging
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from redis import RedisError

from inference import limits
from inference.errors import InferenceError
from inference.events import Done, Failed, Stats
from inference.memory import is_out_of_memory
from inference.request import Request
from inference.text.prompter import Prepared
from inference.transport.codec import decode_request, unserved_stats
from inference.validation import validate
from inference.worker.generation import THREAD_WAIT, AfterStep, Clock, Generation
from inference.worker.link import Claim
from inference.worker.outbox import Outbox
from inference.worker.runtime import Runtime

log = logging.getLogger(__name__)

_PREPARING = ThreadPoolExecutor(limits.PREPARING_THREADS, "prompt")


class Task:
    """A long request is tokenised on another thread, so that the worker can serve others."""

    def __init__(self, runtime: Runtime, claim: Claim) -> None:
        self._runtime = runtime
        self.claim, self.outbox, self.clock = claim, Outbox(claim), Clock()
        self.generation: Generation | None = None
        self._preparing: Future[tuple[Request, Prepared]] | None = None
        self._failure: Failed | None = None
        if claim.sent:
            log.info("Request %s is taken over after %s tokens.", claim.id, self.outbox.token_count)

    @property
    def over(self) -> bool:
        if self._failure or not self.outbox.wanted or self.claim.link.closing.is_set():
            return True
        return self.generation is not None and self.generation.over

    @property
    def is_ready(self) -> bool:
        """Whether it can use the engine, and doesn't wait for its prompt or its grammar."""
        return self.generation is not None and not self.generation.is_compiling

    def advance(self, after_step: AfterStep) -> None:
        """Works until `after_step` returns True, or sooner. It raises only if Redis is gone."""
        try:
            if self.generation:
                self.generation.write_slice(after_step)
            elif prepared := self._wait_for_prompt(after_step):
                self.generation = Generation(
                    self._runtime, self.claim, self.outbox, self.clock, *prepared
                )
        except RedisError:
            raise
        except Exception as error:
            self._failure = _failure(self.claim, error)

    def end(self) -> None:
        """Sends the last event, or hands the request on. It raises if Redis or the GPU is gone."""
        claim, outbox = self.claim, self.outbox
        if self._preparing:
            self._preparing.cancel()
        if self._failure:
            self._check_device()
        ending = self._failure or self._finish()
        if ending is None:
            outbox.send()
            claim.hand_on()
            log.info("Request %s is handed on after %s tokens.", claim.id, outbox.token_count)
            return
        outbox.send(replace(ending, worker=self._runtime.info.id))
        if isinstance(ending, Done):
            work = _work(ending.stats)
            log.info("Request %s ended (%s): %s", claim.id, ending.finish_reason, work)
        else:
            log.info("Request %s failed: %s", claim.id, ending.code)

    def _wait_for_prompt(self, after_step: AfterStep) -> tuple[Request, Prepared] | None:
        if len(self.claim.payload) <= limits.SHORT_PAYLOAD:
            return self._prepare()
        self._preparing = self._preparing or _PREPARING.submit(self._prepare)
        began = time.perf_counter()
        if wait([self._preparing], THREAD_WAIT).done:
            return self._preparing.result()
        self.outbox.send()
        after_step(time.perf_counter() - began, False)
        return None

    def _prepare(self) -> tuple[Request, Prepared]:
        request = decode_request(self.claim.payload)
        validate(request)
        return request, self._runtime.prompter.prepare(request)

    def _finish(self) -> Done | Failed | None:
        """Returns None if the worker is stopping, and another must write the rest."""
        if self.generation:
            try:
                return self.generation.finish()
            except Exception as error:
                return _failure(self.claim, error)
        if self.outbox.wanted:
            return None
        stats = unserved_stats(self.claim.queue_ms)
        return Done("cancelled", replace(stats, output_tokens=self.outbox.token_count))

    def _check_device(self) -> None:
        try:
            self._runtime.check_device()
        except InferenceError:
            self.claim.hand_on(blamed=True)
            log.warning("Request %s is handed on, because the GPU no longer works.", self.claim.id)
            raise


def _work(stats: Stats) -> str:
    speed = f" at {stats.tokens_per_second:,.0f} a second" if stats.tokens_per_second else ""
    return (
        f"{stats.prompt_tokens:,} prompt tokens, {stats.cached_tokens:,} cached, "
        f"{stats.output_tokens:,} written by {stats.engine}{speed}."
    )


def _failure(claim: Claim, error: Exception) -> Failed:
    if isinstance(error, InferenceError):
        return Failed.of(error)
    if is_out_of_memory(error):
        return Failed(
            "out_of_memory",
            "The worker ran out of memory on this request. Shorten it, or free some memory.",
        )
    # Only torch's and the driver's messages are logged: another could quote the prompt.
    detail = repr(error) if isinstance(error, RuntimeError) else type(error).__name__
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Request %s raised %s\n%s", claim.id, detail, frames)
    return Failed(
        "internal_error",
        f"The worker hit an error of its own ({type(error).__name__}). "
        f"Its log has the details, under request {claim.id}.",
    )
