"""Describes what a model computes, in terms that name no family. The engines read only this."""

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
class Experts:
    """A router sends each token to the `chosen` experts with the highest logits.

    Their outputs are weighted by a softmax: over the chosen logits if `normalised`, else over all.
    """

    count: int
    chosen: int
    normalised: bool = True


@dataclass(frozen=True)
class LayerSpec:
    """One layer: attention, and then an MLP or a mixture of them."""

    intermediate: int  # the width of the MLP, or of each expert
    experts: Experts | None = None
    window: int | None = None  # the most positions that a token sees, its own included
    rotated: bool = True  # without rotation, a layer knows positions only from the causal mask
    attention_scale: float | None = None  # multiplies the scores, in place of head_dim ** -0.5
    residual_scale: float = 1.0  # multiplies what attention and the MLP add to the residual

    @property
    def mlps(self) -> int:
        return self.experts.count if self.experts else 1

    @property
    def mlps_per_token(self) -> int:
        return self.experts.chosen if self.experts else 1


@dataclass(frozen=True)
class Architecture:
    """A model's shape. A field with a default is a feature, which an engine's SUPPORT lists."""

    hidden: int
    layers: tuple[LayerSpec, ...]
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int  # the most positions that the model was made for
    rotary: Rotary
    norm_eps: float
    tied_embeddings: bool = False
    qk_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    embedding_scale: float = 1.0
    logit_scale: float = 1.0
    lanes: int = 1  # with more, each has its own residual stream: see lanes/schedule.py
    lane_delay: int = 0  # layers, until a lane gets the others' outputs

    @property
    def intermediate(self) -> int:
        """The width of the widest MLP or expert."""
        return max(layer.intermediate for layer in self.layers)

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def qkv_width(self) -> int:
        return self.query_width + 2 * self.kv_width

    def score_scale(self, layer: LayerSpec) -> float:
        return layer.attention_scale or self.head_dim**-0.5

    @property
    def streamed_parameters(self) -> int:
        """The parameters that one token reads: its own experts, and not the input embedding."""
        mlps = sum(layer.intermediate * layer.mlps_per_token for layer in self.layers)
        return self._shared_parameters + 3 * self.hidden * mlps

    @property
    def parameters(self) -> int:
        """The number of weights, without norms and biases, which are under a thousandth of all."""
        mlps = sum(layer.intermediate * layer.mlps for layer in self.layers)
        embedding = 0 if self.tied_embeddings else self.vocab * self.hidden
        return self._shared_parameters + 3 * self.hidden * mlps + embedding

    @property
    def router_parameters(self) -> int:
        return self.hidden * sum(layer.experts.count for layer in self.layers if layer.experts)

    @property
    def cache_values_per_position(self) -> int:
        return len(self.layers) * 2 * self.kv_width

    @property
    def _shared_parameters(self) -> int:
        attention = len(self.layers) * self.hidden * (self.qkv_width + self.query_width)
        return attention + self.router_parameters + self.vocab * self.hidden
