"""Times warm runs of a small test file, and measures how far a run can overshoot its limits."""

import argparse
import dataclasses
import os
import statistics
import sys
import time

from agent.sandbox import Isolation, Limits, Sandbox, SandboxError, best_isolation
from agent.sandbox.limits import MIB

MODULE = "def clamp(x, low, high):\n    return {}\n"
RIGHT, WRONG = "max(low, min(x, high))", "min(low, max(x, high))"
TESTS = """\
from clamp import clamp

def test_inside(): assert clamp(5, 0, 9) == 5
def test_below(): assert clamp(-1, 0, 9) == 0
def test_above(): assert clamp(10, 0, 9) == 9
def test_at_the_low_end(): assert clamp(0, 0, 9) == 0
def test_with_no_room(): assert clamp(3, 4, 4) == 4
"""
CASES = (  # name, the function's body, whether lines are recorded
    ("5 tests pass", RIGHT, False),
    ("2 of 5 fail", WRONG, False),
    ("2 of 5 fail, lines recorded", WRONG, True),
)

# Each takes one MiB after another, as fast as it can, and counts them aloud.
GREEDY = {
    "memory": "import mmap\nheld = mmap.mmap(-1, 2**30)\nfor n in range(1024): "
    "held.write(bytes(2**20)); print(n + 1)",
    "disk": "for n in range(1024): open(str(n), 'wb').write(bytes(2**20)); print(n + 1)",
}
LIMIT_MIB = 64
GREEDY_RUNS = 5


def time_runs(python: str, isolation: Isolation, runs: int) -> None:
    """Times runs that follow each other at once, so each also pays for restoring the copy."""
    started = time.perf_counter()
    files = {"clamp.py": b"", "test_clamp.py": TESTS.encode()}
    with Sandbox(files, python=python, isolation=isolation) as sandbox:
        print(f"\n{isolation}: ready in {(time.perf_counter() - started) * 1000:.0f} ms")
        for name, body, record_lines in CASES:
            changes = {"clamp.py": MODULE.format(body).encode()}
            times = []
            for _ in range(runs):
                started = time.perf_counter()
                report = sandbox.run_tests(changes, record_lines=record_lines)
                times.append((time.perf_counter() - started) * 1000)
                if report.passed != (body == RIGHT) or len(report.collected) != TESTS.count("def"):
                    sys.exit(f"The tests did not run as they should:\n{report.output}")
            print(
                f"  {name:28} minimum {min(times):4.0f} ms   "
                f"median {statistics.median(times):4.0f} ms   maximum {max(times):4.0f} ms"
            )


def measure_overshoot(python: str, isolation: Isolation) -> None:
    limits = Limits(memory_bytes=LIMIT_MIB * MIB, disk_bytes=LIMIT_MIB * MIB)
    files = {name: source.encode() for name, source in GREEDY.items()}
    with Sandbox(files, python=python, isolation=isolation, limits=limits) as sandbox:
        for name in GREEDY:
            outputs = [sandbox.run_script(name).output for _ in range(GREEDY_RUNS)]
            most = max(int(line) for text in outputs for line in text.split("\n") if line.isdigit())
            print(f"  {name} limit of {LIMIT_MIB} MiB: at most {most} MiB taken")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks sandbox", description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the project's interpreter")
    parser.add_argument("--runs", type=int, default=30, help="of each case (default: 30)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        best = best_isolation()
        print(f"{options.runs} runs each, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        for isolation in dict.fromkeys([best, dataclasses.replace(best, namespaces=False)]):
            time_runs(options.python, isolation, options.runs)
            measure_overshoot(options.python, isolation)
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
