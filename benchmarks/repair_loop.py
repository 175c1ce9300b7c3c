"""Times the repair search's own work for each try, without the model and the tests.

The scripted model answers at once, and always with new code that fails. So every try takes the
longest path: a prompt, all the checks, a diff, a run in the real sandbox and a verdict.
"""

import itertools
import time
from statistics import mean, median

from agent import Budget, Project, Step, run_agent
from tests.agent.scripted import PRICES, TESTS, Scripted

TRIES = 60
NEIGHBOUR = (
    "\n\ndef scale_{n}(values):\n    factor = {n}\n    return [v * factor for v in values]\n"
)


def measure(lines):
    """Reports the milliseconds from the end of each edit to the end of the next."""
    in_sandbox, marks, numbers = [], [], itertools.count(100)

    class Timed(Project):
        def open_sandbox(self):
            sandbox = super().open_sandbox()
            run_tests = sandbox.run_tests

            def timed(*arguments, **options):
                began = time.perf_counter()
                report = run_tests(*arguments, **options)
                in_sandbox.append(time.perf_counter() - began)
                return report

            sandbox.run_tests = timed
            return sandbox

    def emit(event):
        if isinstance(event, Step) and event.phase in ("plan", "edit"):
            marks.append(time.perf_counter() - sum(in_sandbox))

    model = Scripted(
        [lambda _: f"def net(price, count):\n    return price + {next(numbers)}\n"] * TRIES,
        [lambda _: f"\n    return price + {next(numbers)}\n"] * TRIES,
    )
    neighbours = (NEIGHBOUR.format(n=n) for n in range(lines // NEIGHBOUR.count("\n")))
    files = {"prices.py": PRICES + "".join(neighbours), "test_prices.py": TESTS}
    result = run_agent(Timed.from_files(files), model, emit=emit, budget=Budget(TRIES))
    assert result.test_runs > TRIES, result
    return [1000 * (later - earlier) for earlier, later in itertools.pairwise(marks)]


if __name__ == "__main__":
    print("File lines  Tries  Median ms  Mean ms")
    for lines in (50, 500, 2000):
        laps = measure(lines)
        print(f"{lines:10,}{len(laps):7}{median(laps):11.1f}{mean(laps):9.1f}")
