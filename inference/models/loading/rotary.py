"""Reads the rotary embedding that `config.json` describes, and applies its scaling."""

import math
from collections.abc import Callable

from inference.models.architecture import Rotary
from inference.models.loading.settings import Settings, damaged, unsupported

DEFAULT_THETA = 10_000.0
ORIGINAL_CONTEXT = "original_max_position_embeddings"


def read_rotary(config: Settings, head_dim: int, context: int) -> tuple[Rotary, int]:
    """Returns the embedding and the positions that it holds. YaRN stretches the stated context."""
    # transformers 4 wrote rope_theta beside rope_scaling, and 5 writes both in rope_parameters.
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    if any(isinstance(value, dict) for value in rope.values.values()):
        if rope.values.keys() != {"full_attention"}:
            raise unsupported("rotary settings that differ by layer", "Choose another model.")
        rope = rope.section("full_attention")
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1))
    if share != 1:
        raise unsupported(f"partial_rotary_factor = {share:g}", "It rotates whole heads only.")
    if config.flag("rope_interleaved"):
        raise unsupported("rope_interleaved", "It pairs the two halves of a head.")

    usual = config.get("default_theta", DEFAULT_THETA)
    theta = config.section("rope_parameters").get("rope_theta", usual)
    theta = rope.number("rope_theta", config.get("rope_theta", theta))
    if theta <= 1:
        raise damaged(config.path, f"has rope_theta = {theta:g}. It must be above 1.")
    plain = Rotary.unscaled(theta, head_dim)
    kind = rope.text("rope_type", rope.get("type", "default"))
    original = config.count(ORIGINAL_CONTEXT, rope.count(ORIGINAL_CONTEXT, context))
    if kind == "default":
        return plain, context
    if kind == "linear":
        return Rotary(_slow_down(plain, rope.number("factor"), lambda _: 1)), context
    if kind == "llama3":
        return _llama3(plain, rope, original), context
    if kind == "yarn":
        factor = rope.number("factor", context / original)
        return _yarn(plain, rope, theta, factor, original), max(context, int(original * factor))
    raise unsupported(f"{kind!r} rotary scaling", "It runs default, linear, llama3 and yarn.")


def _slow_down(plain: Rotary, factor: float, share: Callable[[int], float]) -> tuple[float, ...]:
    """Moves each pair's frequency towards a `factor`th of it, by its share from 0 to 1."""
    return tuple(
        frequency * (1 + min(max(share(pair), 0), 1) * (1 / factor - 1))
        for pair, frequency in enumerate(plain.frequencies)
    )


def _llama3(plain: Rotary, rope: Settings, original: int) -> Rotary:
    """Slows the pairs that turn few times over the original context, and keeps the quick ones."""
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if many < few:
        rope.refuse("high_freq_factor", "at least low_freq_factor")

    def share(pair: int) -> float:
        turns = original * plain.frequencies[pair] / math.tau
        return (many - turns) / (many - few) if many > few else turns < few

    return Rotary(_slow_down(plain, rope.number("factor"), share))


def _yarn(plain: Rotary, rope: Settings, theta: float, factor: float, original: int) -> Rotary:
    """Slows the slow pairs along a ramp, and sharpens attention to suit the longer context."""
    pairs = len(plain.frequencies)

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(original / (turns * math.tau)) / math.log(theta)

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first = pair_that_makes(rope.number("beta_fast", 32))
    last = pair_that_makes(rope.number("beta_slow", 1))
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    frequencies = _slow_down(plain, factor, lambda pair: (pair - first) / (last - first or 1e-3))

    magnitude = gain(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        magnitude = gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim"))
    return Rotary(frequencies, rope.number("attention_factor", magnitude))
