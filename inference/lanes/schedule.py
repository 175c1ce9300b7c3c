"""What each lane adds to its residual stream, and when. Serving and training both follow this."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from torch import Tensor

from inference.lanes.link import Link

Module = Callable[[Tensor], Tensor]  # from this rank's lanes' streams to their partial outputs


def through_lanes(
    streams: Tensor, modules: Sequence[Module], lanes: int, delay: int, link: Link
) -> Tensor:
    """streams: [this rank's lanes, ...], all alike at first. Returns the mean of all the lanes.

    `delay` counts layers, which have two modules each. With none, this is the standard model.
    """
    if not delay:
        for module in modules:
            streams = streams + link.add_up(module(streams).sum(0))()
        return streams[0]
    lag = 2 * delay
    in_flight: deque[tuple[Tensor, Callable[[], Tensor]]] = deque()
    for number, module in enumerate(modules):
        own = module(streams)
        if number + lag < len(modules):
            in_flight.append((own, link.add_up(own.sum(0))))
        if number < lag:  # nothing has arrived, and this keeps the size that a sum would have
            streams = streams + math.sqrt(lanes) * own
        else:
            own_then, everyones = in_flight.popleft()
            streams = streams + own + (everyones() - own_then)
    return link.add_up(streams.sum(0))() / lanes
