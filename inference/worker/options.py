"""Parses the worker's command line."""

import argparse
import os
from dataclasses import dataclass

from inference import limits
from inference.flags import Flags, add_precision_flags


@dataclass(frozen=True)
class Options:
    redis_url: str
    model: str | None = None
    device: str | None = None
    dtype: str = "auto"
    context: int | None = None
    ranks: int = 1
    kv_dtype: str = "auto"

    @property
    def flags(self) -> Flags:
        return Flags(self.dtype, self.kv_dtype, self.context)


def parse_options() -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m inference.worker", description="Serve one model."
    )
    parser.add_argument("--redis-url", default=os.environ.get("REDIS_URL"), help="or set REDIS_URL")
    parser.add_argument("--model", help="a hub name or a folder")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the first GPU, if any)")
    add_precision_flags(parser)
    parser.add_argument("--context", type=int, help="the most tokens in a prompt and its reply")
    parser.add_argument(
        "--ranks",
        type=int,
        default=os.environ.get("HOTLOOP_RANKS") or "1",
        help="devices that share each request; or set HOTLOOP_RANKS",
    )
    options = Options(**vars(parser.parse_args()))
    if not options.redis_url:
        parser.error("name the Redis server with --redis-url or REDIS_URL")
    if options.context is not None and options.context < limits.MIN_CONTEXT:
        parser.error(f"--context must be at least {limits.MIN_CONTEXT}")
    if options.ranks < 1:
        parser.error("--ranks and HOTLOOP_RANKS must be at least 1")
    return options
