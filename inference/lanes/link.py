"""How a rank's tensors reach the others."""

from collections.abc import Callable

from torch import Tensor, distributed


class Link:
    """For one device, which has every lane and nobody to talk to."""

    def add_up(self, part: Tensor) -> Callable[[], Tensor]:
        """Starts to sum the ranks' parts, in place. The result waits for that sum."""
        return lambda: part

    def hand_out(self, tensor: Tensor) -> None:
        """Fills every rank's tensor with the first rank's."""


class DistributedLink(Link):
    def add_up(self, part: Tensor) -> Callable[[], Tensor]:
        transfer = distributed.all_reduce(part, async_op=True)

        def arrived() -> Tensor:
            transfer.wait()  # on a GPU only the stream waits, and the host goes on
            return part

        return arrived

    def hand_out(self, tensor: Tensor) -> None:
        distributed.broadcast(tensor, src=0)
