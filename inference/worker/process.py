"""Runs a worker. One thread loads and serves; the main one sends heartbeats and takes signals."""

import gc
import logging
import math
import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace

from redis import RedisError

from inference import limits
from inference.errors import InferenceError
from inference.heartbeat import StallTimer, tell_supervisor
from inference.status import WorkerInfo, worker_name
from inference.worker.broker import Broker, WorkerIdentity
from inference.worker.options import Options

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._info = WorkerInfo(
            f"{worker_name(os.getpid())}-{secrets.token_hex(3)}", model=options.model or ""
        )
        self._broker = Broker(options.redis_url)
        self._memory_bytes: Callable[[], int] = lambda: 0
        self._beating = threading.Lock()  # so that an older heartbeat never lands on a newer one
        self._connected = True
        self._deadline = math.inf
        self._stall = StallTimer()

    def drain(self) -> None:
        """Takes no more requests, and stops when the one in hand has ended or had its time."""
        if not self._broker.draining.is_set():
            self._deadline = time.monotonic() + limits.DRAIN * (self._info.state == "ready")
            self._broker.draining.set()

    def run(self) -> None:
        """Serves until it is interrupted, or raises what kept it from serving."""
        outcome: Future[None] = Future()
        try:
            self._arrive()
            threading.Thread(target=self._work, args=[outcome], daemon=True).start()
            while not wait([outcome], limits.HEARTBEAT_INTERVAL).done:
                if time.monotonic() >= self._deadline:
                    return
                if self._info.state == "ready":  # loading a library can hold every thread for long
                    tell_supervisor()
                self._beat()
                self._end_if_stuck()
            outcome.result()
        finally:
            self._leave(outcome)

    def _arrive(self) -> None:
        try:
            self._broker.announce(self._info)
        except RedisError as error:
            problem = f"The worker can't use Redis ({str(error).rstrip('.')})."
            raise InferenceError("unavailable", f"{problem} Start it, or check its URL.") from None

    def _work(self, outcome: Future[None]) -> None:
        try:
            self._load_and_serve()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    def _load_and_serve(self) -> None:
        # Importing torch takes seconds, and by now the heartbeats have begun.
        gc.disable()  # or the collector would walk torch again and again while it loads
        from inference.worker.scheduler import serve
        from inference.worker.startup import start

        gc.freeze()
        gc.enable()
        runtime = start(self._options, self._info.id, self._announce)
        self._memory_bytes = runtime.memory_bytes
        device = runtime.weights.device.type
        self._broker.identity = WorkerIdentity(
            self._info.id, runtime.info.model, limits.AFFINITY_WAIT[device], limits.ALERT[device]
        )
        log.info("Worker %s is ready.", self._info.id)
        self._announce(runtime.info)
        while not (self._broker.draining.is_set() or self._broker.closing.is_set()):
            try:
                with self._broker.next_request() as claim:
                    if claim:
                        serve(runtime, claim)
            except RedisError:  # the client of a request in hand hands it on, or is told so
                self._broker.closing.wait(limits.IDLE_WAIT)

    def _announce(self, info: WorkerInfo) -> None:
        self._info = info
        self._beat()

    def _beat(self) -> None:
        with self._beating:
            if self._broker.closing.is_set():
                return
            try:
                self._broker.announce(replace(self._info, memory_bytes=self._memory_bytes()))
            except RedisError as error:
                if self._connected:
                    log.warning("Lost Redis, and waiting for it to return: %s", error)
                self._connected = False
            else:
                if not self._connected:
                    log.info("Redis is back.")
                self._connected = True

    def _end_if_stuck(self) -> None:
        """Ends the worker in a hung pass, which heartbeats would let block the queue for ever."""
        claims = self._broker.claims
        if self._stall.seconds(self._broker.progressed) > limits.PASS_TIMEOUT and claims:
            with suppress(RedisError):
                claims[-1].requeue(blamed=True)
            problem = f"A pass has taken over {limits.PASS_TIMEOUT:g} seconds"
            raise InferenceError("device_fault", f"{problem}, so this worker ends.")

    def _leave(self, outcome: Future[None]) -> None:
        """Requeues the requests in hand for another worker, even if a pass hangs."""
        with self._beating:
            self._broker.closing.set()
        if self._info.state == "ready":
            wait([outcome], limits.STOP_GRACE)
        with suppress(RedisError):
            for claim in self._broker.claims:
                claim.requeue()
            self._broker.withdraw(self._info.id)
