"""The benchmark's command line."""

import argparse
from pathlib import Path

from inference.bench.shapes import SHAPES
from inference.flags import add_precision_flags

ENGINES = ("monokernel", "torch", "torch.compile")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hotloop bench",
        description="Measures the device's read ceiling, and then each engine and peer against it.",
        allow_abbrev=False,
    )
    add, subject = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    subject("--model", metavar="M", help="a hub name or a folder (default: as for `hotloop up`)")
    subject(
        "--shape",
        nargs="+",
        choices=SHAPES,
        metavar="S",
        help=f"seeded random weights in a real model's sizes: {', '.join(SHAPES)}",
    )
    add(
        "--context",
        nargs="+",
        type=_positive,
        default=[256],
        metavar="N",
        help="the prompt's length in tokens (default: 256)",
    )
    add("--engine", nargs="+", choices=ENGINES, help="default: all that can run here")
    add("--device", metavar="D", help="cpu, cuda or cuda:N (default: the first GPU)")
    add_precision_flags(parser)
    add("--costs", action="store_true", help="also time wide passes, sampling and futile drafts")
    add("--replay", type=Path, metavar="FILE", help="also replay recorded replies, with drafts")
    add(
        "--tokenizer",
        type=Path,
        metavar="FILE",
        help="the tokenizer.json whose draft table --replay and --costs use (default: the model's)",
    )
    add("--profile", action="store_true", help="also time each stage inside the monokernel")
    add("--json", action="store_true", help="print a JSON list, with a row of stats for each line")
    return parser
