"""The names and shapes that a checkpoint gives to the weights of each of our matrices."""

from typing import NamedTuple

from inference.models.architecture import Architecture
from inference.models.families.family import ExpertNames

HEAD = "lm_head.weight"
EMBEDDING = "model.embed_tokens.weight"


class Projection(NamedTuple):
    """A weight, as a checkpoint of plain floats has it."""

    name: str
    shape: tuple[int, ...]  # [rows, columns], or [experts, rows, columns]

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")


def layer_projections(
    sizes: Architecture, index: int, experts: ExpertNames | None
) -> dict[str, list[Projection]]:
    """Returns, for each of a layer's four matrices, the weights that make it when stacked."""
    spec, hidden, layer = sizes.layers[index], sizes.hidden, f"model.layers.{index}"
    width = spec.intermediate

    def linear(module: str, rows: int, columns: int) -> Projection:
        return Projection(f"{layer}.{module}.weight", (rows, columns))

    def mlps(names: tuple[str, ...], rows: int, columns: int) -> list[Projection]:
        if spec.experts and "{}" not in names[0]:
            return [Projection(f"{layer}.{names[0]}", (spec.mlps, rows, columns))]
        modules = (name.format(expert) for expert in range(spec.mlps) for name in names)
        return [linear(module, rows // len(names), columns) for module in modules]

    gate_up, down = (
        (experts.gate_up, experts.down)
        if spec.experts and experts
        else (("mlp.gate_proj", "mlp.up_proj"), "mlp.down_proj")
    )
    return {
        "qkv": [
            linear("self_attn.q_proj", sizes.query_width, hidden),
            linear("self_attn.k_proj", sizes.kv_width, hidden),
            linear("self_attn.v_proj", sizes.kv_width, hidden),
        ],
        "output": [linear("self_attn.o_proj", hidden, sizes.query_width)],
        "gate_up": mlps(gate_up, 2 * width, hidden),
        "down": mlps((down,), hidden, width),
    }
