"""Projects the most tokens a second that memory bandwidth allows, at batch size 1, undrafted."""

from dataclasses import dataclass
from typing import Literal

GIGA = 1e9


@dataclass(frozen=True)
class Projection:
    active: float  # billions of parameters that one token reads
    total: float  # more than that in a mixture of experts
    bits: float  # of a weight
    context: int
    layers: int
    kv_heads: int
    head_dim: int
    kv_bits: float
    bandwidth: float  # GB/s of one card
    memory: float | None  # GB of one card
    cards: int
    split: Literal["tensor", "layers"]
    exchange_us: float  # that the cards take to agree, or to hand over
    held_bits: float | None = None  # of a weight in memory, where that is not `bits`

    @property
    def is_mixture(self) -> bool:
        """Returns whether the model is a mixture of experts, of which a token reads half or less.

        A token skips a dense model's embedding too, but that is never half of the model.
        """
        return self.total >= 2 * self.active

    @property
    def weight_bytes(self) -> float:
        return self.active * GIGA * self.bits / 8

    @property
    def cache_bytes(self) -> float:
        return self.context * self.layers * 2 * self.kv_heads * self.head_dim * self.kv_bits / 8

    @property
    def weights_ms(self) -> float:
        return self._reading_ms(self.weight_bytes / self._readers)

    @property
    def cache_ms(self) -> float:
        return self._reading_ms(self.cache_bytes * self._share_of_heads)

    @property
    def exchange_ms(self) -> float:
        """Returns the time of a pass's exchanges between cards.

        They are two all-reduces in each layer, or one hand-over between each pair of cards.
        """
        count = 2 * self.layers if self._readers > 1 else self.cards - 1
        return count * self.exchange_us / 1000

    @property
    def pass_ms(self) -> float:
        return self.weights_ms + self.cache_ms + self.exchange_ms

    @property
    def tokens_per_second(self) -> float:
        return 1000 / self.pass_ms

    @property
    def bytes_per_card(self) -> float:
        """Returns the bytes that one card holds, with all the experts, though a token reads few."""
        share = self._share_of_heads if self.split == "tensor" else 1 / self.cards
        weights = self.total * GIGA * (self.held_bits or self.bits) / 8
        return weights / self.cards + self.cache_bytes * share

    @property
    def fits(self) -> bool | None:
        return None if self.memory is None else self.bytes_per_card <= self.memory * GIGA

    @property
    def _readers(self) -> int:
        """Returns how many cards read at once. Split by layers, the cards take turns."""
        return self.cards if self.split == "tensor" else 1

    @property
    def _share_of_heads(self) -> float:
        """Returns the share of the KV heads that the busiest card reads.

        A KV head can't be split, so spare cards hold copies.
        """
        return -(-self.kv_heads // self._readers) / self.kv_heads if self.kv_heads else 0

    def _reading_ms(self, size: float) -> float:
        return size / (self.bandwidth * GIGA) * 1000
