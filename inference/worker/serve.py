"""Serves one request, from its payload to its last event."""

import logging
import time
import traceback
from contextlib import closing
from dataclasses import replace

from redis import RedisError

from inference.engines.meter import Meter
from inference.errors import InferenceError
from inference.events import Done, Failed, FinishReason, Stats
from inference.transport.codec import decode_request
from inference.validation import validate
from inference.worker.link import STOPPED, Claim
from inference.worker.memory import is_out_of_memory
from inference.worker.outbox import Outbox
from inference.worker.runtime import Runtime

log = logging.getLogger(__name__)


def serve(runtime: Runtime, claim: Claim) -> None:
    """Whatever the request does ends in an event. It raises only if Redis or the GPU is gone."""
    outbox = Outbox(claim)
    try:
        ending = _generate(runtime, claim, outbox)
    except RedisError:
        log.warning("Request %s was dropped, because Redis went away.", claim.id)
        raise
    except Exception as error:
        ending = _failure(claim, error)
    outbox.send(replace(ending, worker=runtime.info.id))
    if isinstance(ending, Done):
        log.info("Request %s ended (%s): %s", claim.id, ending.finish_reason, _work(ending.stats))
    else:
        log.info("Request %s failed: %s", claim.id, ending.code)
        runtime.check_device()


def _generate(runtime: Runtime, claim: Claim, outbox: Outbox) -> Done | Failed:
    began = time.perf_counter()
    request = decode_request(claim.payload)
    validate(request)
    prepared = runtime.prompter.prepare(request)
    job, reply = replace(prepared.job, drafts=request.drafts), prepared.reply
    engine = runtime.engine
    meter = Meter(engine, runtime.weights, runtime.info.read_ceiling)
    first_token_ms = None
    warming = request.max_tokens == 0
    drafted = accepted = 0

    with runtime.caches.borrow(request.owner, job.prompt) as cache:
        cached_tokens = cache.reusable(job.prompt)
        with closing(engine.generate(job, cache)) as passes:
            for step in passes:
                if step.tokens and warming:
                    break
                if step.tokens and first_token_ms is None:
                    first_token_ms = round((time.perf_counter() - began) * 1000, 3)
                text, count = reply.feed(step.tokens)
                tokens = step.tokens[:count]  # a pass can overshoot a stop string
                if tokens:
                    drafted += step.positions - len(job.prompt) - outbox.token_count
                    accepted += min(count, len(step.tokens) - 1)
                meter.add(step if tokens == step.tokens else replace(step, tokens=tokens))
                outbox.add(text, tokens)
                if reply.ended or not outbox.wanted or claim.closing.is_set():
                    break
        cache.truncate(len(job.prompt) + outbox.token_count)

    reason: FinishReason = "cancelled"
    if reply.ended or outbox.token_count == job.max_tokens:
        reason = "stop" if reply.ended else "length"
        outbox.hold(reply.flush())
    elif warming and outbox.wanted and not claim.closing.is_set():
        reason = "length"
    elif outbox.wanted:
        return STOPPED
    stats = Stats(
        queue_ms=round(claim.queue_ms, 3),
        first_token_ms=first_token_ms,
        tokens_per_second=meter.tokens_per_second,
        passes=meter.passes,
        bandwidth_share=meter.bandwidth_share,
        prompt_tokens=len(job.prompt),
        cached_tokens=cached_tokens,
        output_tokens=outbox.token_count,
        engine=engine.name,
        device=runtime.info.device,
        model=runtime.info.model,
        dtype=runtime.info.dtype,
        accepted_draft_tokens=accepted,
        rejected_draft_tokens=drafted - accepted,
        prompt_cut=bool(prepared.notice),
        decode_ms=round(meter.timed_seconds * 1000, 3) or None,
    )
    return Done(reason, stats, prepared.notice)


def _work(stats: Stats) -> str:
    speed = f" at {stats.tokens_per_second:,.0f} a second" if stats.tokens_per_second else ""
    return (
        f"{stats.prompt_tokens:,} prompt tokens, {stats.cached_tokens:,} cached, "
        f"{stats.output_tokens:,} written by {stats.engine}{speed}."
    )


def _failure(claim: Claim, error: Exception) -> Failed:
    if isinstance(error, InferenceError):
        return Failed(error.code, str(error))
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
