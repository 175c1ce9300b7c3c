"""Formats the models that fit as a text table."""

from collections.abc import Iterator, Sequence

from inference.catalog.fits import Choice, Machine, ModelFits
from inference.device import device_name

COLUMNS = "  {:<10}{:<13}{:>9}{:>10}{:>14}{:>20}"
LEGEND = """\
The ceiling is the read rate over the weights that one token reads. It is a bound, not a forecast:
new text comes slower, more so in a long context, and only drafts can pass it. `hotloop bench`
measures the real speed. A context is the longest that fits, to within a half.

To start one: hotloop up --model NAME [--dtype int8|int4] [--kv-dtype fp8] [--context N]"""


def lines(machine: Machine, models: Sequence[ModelFits]) -> Iterator[str]:
    yield (
        f"{device_name(machine.device)} has {machine.free_bytes / 1e9:.1f} GB free, "
        f"and reads {machine.read_ceiling / 1e9:,.0f} GB/s.\n"
    )
    fitting = any(model.fits for model in models)
    if fitting:
        headings = "dtype", "kernels", "weights", "context", "with fp8 KV", "ceiling, tokens/s"
        yield COLUMNS.format(*headings)
    for model in models:
        yield _title(model)
        yield from (_row(choice) for choice in model.precisions if choice.flags)
    if any(model.recorded_sizes for model in models):
        yield "\n* From Hotloop's record of its sizes, since the hub didn't give its config.json."
    if fitting:
        yield f"\n{LEGEND}"


def _title(model: ModelFits) -> str:
    size = f"{model.parameters / 1e9:.1f}B"
    if model.active_parameters < model.parameters / 2:
        size += f", {model.active_parameters / 1e9:.1f}B a token"
    title = f"{model.model}{'*' * model.recorded_sizes} ({size})"
    if model.fits:
        return title
    least = model.precisions[-1]
    weights = f"{least.weight_bytes / 1e9:.1f} GB of weights in {least.dtype}"
    return f"{title}\n  Doesn't fit: {weights}, and a cache and working room beside them."


def _row(choice: Choice) -> str:
    contexts = (f"{tokens:,}" if tokens else "-" for tokens in (choice.context, choice.fp8_context))
    weights, ceiling = choice.weight_bytes / 1e9, choice.ceiling_tokens_per_second
    speed = f"{ceiling:,.0f}" if ceiling >= 10 else f"{ceiling:.1f}"
    return COLUMNS.format(choice.dtype, choice.kernels, f"{weights:.1f} GB", *contexts, speed)
