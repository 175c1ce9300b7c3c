"""Tries each stated limit at ten times its value, and prints what the refusal cost.

    python -m benchmarks limits [--only WORD ...]

It starts its own server, and caps the web process's memory. It exits with 1 if anything is let
through, or if a refusal takes over 1 s or 50 MB. For a limit on a count, the time is that of the
slowest refusal, while the growth and the web process's CPU time are over all of them. Then come
large inputs that are allowed, each with the longest wait that it caused on another socket. It needs
Linux.
"""

import argparse
import resource

from benchmarks.limits.allowed import large
from benchmarks.limits.bench import Bench
from benchmarks.limits.counts import accounts, queues, rate, sockets
from benchmarks.limits.sizes import forms, frames, requests, workspaces
from benchmarks.load import tiny_stack

GROUPS = [requests, frames, forms, workspaces, accounts, rate, large, sockets, queues]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=[group.__name__ for group in GROUPS])
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    with tiny_stack() as stack:
        bench = Bench(stack, [])
        for group in GROUPS:
            if group.__name__ in (options.only or [group.__name__]):
                group(bench)
        if "Traceback" in stack.output:
            print(stack.output[-4000:])
    raise SystemExit(f"Missed: {'; '.join(bench.failures)}" if bench.failures else 0)


if __name__ == "__main__":
    main()
