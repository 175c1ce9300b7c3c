"""A link between CPU ranks on which everything arrives late. Each rank imports it."""

import time

from torch import distributed

from inference.lanes.link import DistributedLink


class SlowLink(DistributedLink):
    def __init__(self, latency):
        self.latency = latency

    def add_up(self, part):
        transfer = distributed.all_reduce(part, async_op=True).get_future()
        due = transfer.then(lambda _: time.perf_counter() + self.latency)

        def arrived():
            _wait_until(due.wait())
            return part

        return arrived

    def hand_out(self, tensor):
        super().hand_out(tensor)
        _wait_until(time.perf_counter() + self.latency)


def _wait_until(moment):
    """Sleeping would overshoot, and so add latency that wasn't asked for."""
    while time.perf_counter() < moment:
        time.sleep(0)
