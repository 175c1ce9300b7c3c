"""Matches a checkpoint's tensors to its architecture, so that a bad one is refused at once."""

from dataclasses import dataclass
from pathlib import Path

import torch

from inference.models.architecture import Architecture
from inference.models.families.family import ExpertNames
from inference.models.formats.floats import Floats
from inference.models.loading.config import read_architecture, read_family, read_quantisation
from inference.models.loading.names import EMBEDDING, HEAD, Projection, layer_projections
from inference.models.loading.quantised.scheme import ACTIVATION_SCALES, uneven
from inference.models.loading.settings import damaged
from inference.models.loading.shards import StoredTensor, Tensors
from inference.models.loading.stacks import PlainSource, Source, Stack, row_blocks
from inference.models.precision import Precision


@dataclass(frozen=True)
class Plan:
    """Lists the matrices to load, by their fields in `Weights` and `Layer`. A bias adds `.bias`."""

    sizes: Architecture
    files: list[Path]
    outer: dict[str, Stack]  # it has no head if that is the embedding itself
    layers: list[dict[str, Stack]]


def plan_loading(folder: Path, precision: Precision) -> Plan:
    return _Planner(folder, precision).plan()


class _Planner:
    def __init__(self, folder: Path, precision: Precision) -> None:
        self._sizes, self._family = read_architecture(folder), read_family(folder)
        self._scheme = read_quantisation(folder)
        self._tensors = Tensors(folder)
        self._precision, self._floats = precision, Floats(precision.dtype)

    def plan(self) -> Plan:
        outer = self._embedding_and_head()
        layers = [self._layer(index) for index in range(len(self._sizes.layers))]
        outer["final_norm"] = self._vector({"model.norm.weight": self._sizes.hidden})
        # Old checkpoints store the rotary frequencies, which follow from the config.
        unused = (".inv_freq", *(ACTIVATION_SCALES if self._scheme else ()))
        if extra := sorted(name for name in self._tensors.left if not name.endswith(unused)):
            problem = f"has tensors that its config.json doesn't call for, such as {extra[0]}."
            raise damaged(self._tensors.folder, f"{problem} Running without them would be wrong.")
        return Plan(self._sizes, self._tensors.files, outer, layers)

    def _embedding_and_head(self) -> dict[str, Stack]:
        """Plans the embedding and the head. If tied, they are stored under either name, or both."""
        sizes, tensors, form = self._sizes, self._tensors, self._precision.head
        shape = (sizes.vocab, sizes.hidden)
        head = Projection(HEAD, shape)
        tied = sizes.tied_embeddings and not (self._scheme and self._scheme.found(tensors, head))
        name = (
            HEAD if tied and HEAD in tensors.left and EMBEDDING not in tensors.left else EMBEDDING
        )
        embedding = tensors.take(name, shape)
        stacks = {"embedding": Stack(self._floats, shape, [PlainSource(embedding)])}
        if not tied:
            return stacks | {"head": Stack(form, shape, [self._source(head)])}
        if HEAD in tensors.left and not _equal(embedding, tensors.take(HEAD, shape)):
            problem = f"ties the embeddings, but {HEAD} differs. Set tie_word_embeddings to false."
            raise damaged(tensors.folder / "config.json", problem)
        if form != self._floats:
            stacks["head"] = Stack(form, shape, [PlainSource(embedding)])
        return stacks

    def _layer(self, index: int) -> dict[str, Stack]:
        sizes, spec, layer = self._sizes, self._sizes.layers[index], f"model.layers.{index}"
        norms = {
            "attention_norm": ("input_layernorm", sizes.hidden),
            "mlp_norm": ("post_attention_layernorm", sizes.hidden),
        }
        if sizes.qk_norm:
            norms["query_norm"] = ("self_attn.q_norm", sizes.head_dim)
            norms["key_norm"] = ("self_attn.k_norm", sizes.head_dim)
        stacks = {
            key: self._vector({f"{layer}.{name}.weight": width})
            for key, (name, width) in norms.items()
        }
        experts = self._expert_names(layer) if spec.experts else None
        if experts:
            router = Projection(f"{layer}.{experts.router}.weight", (spec.mlps, sizes.hidden))
            source = self._source(router, may_be_plain=True)
            stacks["router"] = Stack(self._floats, router.shape, [source])
        biased = {"qkv": sizes.qkv_bias, "output": sizes.output_bias}
        for part, weights in layer_projections(sizes, index, experts).items():
            rows = sum(weight.shape[-2] for weight in weights)
            shape: tuple[int, ...] = (rows, weights[0].shape[-1])
            if experts and part not in biased:
                fused = len(weights[0].shape) > 2
                shape = weights[0].shape if fused else (spec.mlps, rows // spec.mlps, shape[1])
            sources = [self._source(weight) for weight in weights]
            stacks[part] = Stack(getattr(self._precision, part), shape, sources)
            biases = {f"{weight.module}.bias": weight.shape[-2] for weight in weights}
            if biased.get(part, sizes.mlp_bias):
                stacks[f"{part}.bias"] = self._vector(biases)
            elif self._scheme:
                self._drop_zeros(biases)
        return stacks

    def _expert_names(self, layer: str) -> ExpertNames:
        """Returns the way that this checkpoint names its experts, or else the usual way."""
        ways = self._family.expert_names
        return next((way for way in ways if f"{layer}.{way.down}" in self._tensors.left), ways[0])

    def _source(self, weight: Projection, *, may_be_plain: bool = False) -> Source:
        tensors, scheme = self._tensors, self._scheme
        if scheme and (packing := scheme.found(tensors, weight)):
            return packing.take(tensors, weight)
        if scheme and not may_be_plain and (packing := scheme.stated(weight)):
            if weight.name in tensors.left and len(weight.shape) == 2:
                raise uneven(f"{weight.module} is plain floats, which config.json doesn't say")
            return packing.take(tensors, weight)
        if f"{weight.module}.qweight" in tensors.left:
            problem = f"has no quantization_config, but {weight.module} is quantised."
            raise damaged(tensors.folder / "config.json", f"{problem} Use a newer checkpoint.")
        return PlainSource(tensors.take(weight.name, weight.shape))

    def _vector(self, lengths: dict[str, int]) -> Stack:
        sources = [PlainSource(self._tensors.take(name, (n,))) for name, n in lengths.items()]
        return Stack(self._floats, (sum(lengths.values()), 1), sources)

    def _drop_zeros(self, biases: dict[str, int]) -> None:
        """Drops the bias of zeros that AutoGPTQ gives to each projection that had none."""
        for name, length in biases.items():
            if name in self._tensors.left:
                bias = self._tensors.take(name, (length,))
                if bias.read().any():
                    self._tensors.left[name] = bias


def _equal(first: StoredTensor, second: StoredTensor) -> bool:
    """Compares two tensors. A NaN equals itself here, so that it is reported as a NaN."""
    count, width = first.shape
    return all(
        torch.equal(*(each.read_rows(rows, width).float().nan_to_num() for each in (first, second)))
        for rows in row_blocks(count, width, torch.device("cpu"))
    )
