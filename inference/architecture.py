"""The sizes and options that tell one Llama-family model from another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rotary:
    """Rotary embedding, with any scaling already applied."""

    frequencies: tuple[float, ...]  # radians per position, one for each pair of a head's dimensions
    magnitude: float = 1.0  # multiplies cos and sin

    @classmethod
    def unscaled(cls, theta: float, head_dim: int) -> "Rotary":
        return cls(tuple(theta ** (-i / head_dim) for i in range(0, head_dim, 2)))


@dataclass(frozen=True)
class Architecture:
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int  # the most positions that the model was made for
    rotary: Rotary
    norm_eps: float = 1e-6
    tied_embeddings: bool = False
    qk_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    lanes: int = 1  # with more, each has its own residual stream: see lanes/schedule.py
    lane_delay: int = 0  # layers, until a lane gets the others' outputs

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def streamed_parameters(self) -> int:
        """The matrices that every pass reads whole: all but the input embedding."""
        attention = self.hidden * 2 * (self.query_width + self.kv_width)
        mlp = 3 * self.hidden * self.intermediate
        return self.layers * (attention + mlp) + self.vocab * self.hidden

    @property
    def parameters(self) -> int:
        """Leaves out norms and biases, which are under a thousandth of the whole."""
        return self.streamed_parameters + (0 if self.tied_embeddings else self.vocab * self.hidden)

    @property
    def cache_values_per_position(self) -> int:
        return self.layers * 2 * self.kv_width
