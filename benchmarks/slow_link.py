"""A link between CPU ranks on which everything arrives late. Each rank imports it."""

import time

from torch import distributed

from inference.lanes.schedule import DistributedCommunicator


class SlowLink(DistributedCommunicator):
    def __init__(self, latency):
        self.latency = latency

    def all_reduce(self, part):
        transfer = distributed.all_reduce(part, async_op=True).get_future()
        due = transfer.then(lambda _: time.perf_counter() + self.latency)

        def arrived():
            _wait_until(due.wait())
            return part

        return arrived

    def broadcast(self, tensor):
        super().broadcast(tensor)
        _wait_until(time.perf_counter() + self.latency)


def _wait_until(moment):
    """Spins until the moment, since sleeping would overshoot and add latency."""
    while time.perf_counter() < moment:
        time.sleep(0)
