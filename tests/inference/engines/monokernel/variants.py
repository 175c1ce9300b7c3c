"""The models and cards that the kernel is tested on."""

from dataclasses import replace

from inference.bench.shapes import SHAPES, shape
from inference.engines.monokernel.plan import Plan

# Small enough to run thousands of times. On few blocks, every loop of the kernel goes round twice.
SMALL = {
    "small-biased": (
        shape((320, 864, 3), (6, 2, 64), 1001, qkv_bias=True, output_bias=True, mlp_bias=True),
        5,
    ),
    "small-normed": (shape((256, 9248, 4), (8, 1, 128), 3000, qk_norm=True), 18),
    "small-wide": (shape((512, 1024, 3), (4, 2, 128), 8192, tied_embeddings=True), None),
}
VARIANTS = SMALL | {name: (sizes, None) for name, sizes in SHAPES.items()}
# An H100 PCIe has fewer multiprocessors than there are tiles of this model's residual.
VARIANTS["smollm2-1.7b-on-114"] = (SHAPES["smollm2-1.7b"], 114)
VARIANTS |= {f"{name}-int8": VARIANTS[name] for name in ("small-biased", "qwen2.5-1.5b")}


def plan_for(name, card):
    sizes, blocks = VARIANTS[name]
    available = card.multiprocessors
    card = replace(card, multiprocessors=min(blocks or available, available))
    return Plan(sizes, card, int8=name.endswith("-int8"))
