"""The flags for a model's precision and context, shared by every command that loads a model."""

from argparse import ArgumentParser
from dataclasses import asdict, dataclass

DTYPES = ("auto", "float32", "bfloat16", "float16", "int8", "int4")
KV_DTYPES = ("auto", "fp8")


@dataclass(frozen=True)
class Flags:
    dtype: str = "auto"
    kv_dtype: str = "auto"
    context: int | None = None

    def typed(self, since: "Flags | None" = None) -> str:
        """Returns the command-line flags that turn `since`, or the defaults, into these."""
        before = asdict(since or Flags())
        changed = {name: value for name, value in asdict(self).items() if value != before[name]}
        return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in changed.items())


def add_precision_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=DTYPES,
        default="auto",
        help="the weights' type (default: 16-bit floats, or as a quantised checkpoint stores them)",
    )
    parser.add_argument(
        "--kv-dtype",
        choices=KV_DTYPES,
        default="auto",
        help="the KV cache's type; fp8 halves its size (default: that of the activations)",
    )
