"""Serves one request, from its payload to its last event, and the urgent ones that interrupt it."""

import logging
import traceback
from dataclasses import replace

from redis import RedisError

from inference.errors import InferenceError
from inference.events import Done, Failed, Stats
from inference.memory import is_out_of_memory
from inference.worker.generation import Generation
from inference.worker.link import Claim
from inference.worker.outbox import Outbox
from inference.worker.runtime import Runtime

log = logging.getLogger(__name__)


def serve(runtime: Runtime, claim: Claim) -> None:
    """The request ends in an event, or is handed on. It raises only if Redis or the GPU is gone."""
    outbox = Outbox(claim)
    if claim.sent:
        log.info("Request %s is taken over after %s tokens.", claim.id, outbox.token_count)
    ending: Done | Failed | None
    try:
        generation = Generation(runtime, claim, outbox)
        while not generation.over:
            generation.write_slice()
            while generation.should_yield:
                _serve_urgent(runtime, claim, generation, outbox)
        ending = generation.finish()
    except RedisError:
        log.warning("Request %s was dropped, because Redis went away.", claim.id)
        raise
    except Exception as error:
        ending = _failure(claim, error)
        _check_device(runtime, claim, ending)
    if ending is None:
        outbox.send()
        claim.hand_on()
        log.info("Request %s is handed on after %s tokens.", claim.id, outbox.token_count)
        return
    outbox.send(replace(ending, worker=runtime.info.id))
    if isinstance(ending, Done):
        log.info("Request %s ended (%s): %s", claim.id, ending.finish_reason, _work(ending.stats))
    else:
        log.info("Request %s failed: %s", claim.id, ending.code)


def _check_device(runtime: Runtime, claim: Claim, failure: Failed) -> None:
    try:
        runtime.check_device()
    except InferenceError as fault:
        # One that has failed with the fault itself was only paused for the one that caused it.
        claim.hand_on(blamed=failure.code != fault.code)
        log.warning("Request %s is handed on, because the GPU no longer works.", claim.id)
        raise


def _serve_urgent(runtime: Runtime, claim: Claim, paused: Generation, outbox: Outbox) -> None:
    with paused.pause(), claim.link.next_urgent_request() as urgent:
        if urgent:  # or another worker was quicker
            serve(runtime, urgent)
    outbox.send()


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
