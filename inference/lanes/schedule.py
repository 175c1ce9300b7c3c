"""Says what each lane adds to its residual stream, and when, in serving and in training."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from torch import Tensor, distributed

Module = Callable[[Tensor], Tensor]  # from this rank's lanes' streams to their partial outputs


class Communicator:
    """Carries tensors between ranks. This base class is for one device, and so sends nothing."""

    def all_reduce(self, part: Tensor) -> Callable[[], Tensor]:
        """Starts to sum the ranks' parts in place. Returns a function that waits for the sum."""
        return lambda: part

    def broadcast(self, tensor: Tensor) -> None:
        """Fills every rank's tensor with the first rank's."""


class DistributedCommunicator(Communicator):
    def all_reduce(self, part: Tensor) -> Callable[[], Tensor]:
        transfer = distributed.all_reduce(part, async_op=True)

        def arrived() -> Tensor:
            transfer.wait()  # on a GPU only the stream waits, and the host goes on
            return part

        return arrived

    def broadcast(self, tensor: Tensor) -> None:
        distributed.broadcast(tensor, src=0)


def through_lanes(
    streams: Tensor, modules: Sequence[Module], lanes: int, delay: int, communicator: Communicator
) -> Tensor:
    """Runs the modules, and returns all lanes' mean. streams: [this rank's lanes, ...], all alike.

    `delay` counts layers, which have two modules each. With none, this is the standard model.
    """
    if not delay:
        for module in modules:
            streams = streams + communicator.all_reduce(module(streams).sum(0))()
        return streams[0]
    lag = 2 * delay
    in_flight: deque[tuple[Tensor, Callable[[], Tensor]]] = deque()
    for number, module in enumerate(modules):
        own = module(streams)
        if number + lag < len(modules):
            in_flight.append((own, communicator.all_reduce(own.sum(0))))
        if number < lag:  # nothing has arrived, and this keeps the size that a sum would have
            streams = streams + math.sqrt(lanes) * own
        else:
            own_then, everyones = in_flight.popleft()
            streams = streams + own + (everyones() - own_then)
    return communicator.all_reduce(streams.sum(0))() / lanes
