"""`python -m inference.bench`. docs/performance.md has the method and the figures."""

import itertools
import json
import logging
import sys

import torch

from inference.bench import table
from inference.bench.options import parser
from inference.bench.run import run
from inference.errors import InferenceError


def main(arguments: list[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        if options.json:
            print(json.dumps(list(run(options)), indent=2))
            return 0
        for title, rows in itertools.groupby(run(options), table.title):
            print(title)
            for row in rows:
                print(*table.lines(row), sep="\n", flush=True)
    except InferenceError as error:
        print(error, file=sys.stderr)
        return 2
    except torch.OutOfMemoryError:
        print("The GPU ran out of memory. Choose a smaller model or --context.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("inference").setLevel(logging.INFO)
    sys.exit(main())
