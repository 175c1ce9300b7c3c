"""The time and the peak memory of loading a model on a CPU, without and then with the weight cache.

    python -m benchmarks loading ibm-granite/granite-3.3-2b-instruct --dtype int4

Each start is a new process, and its peak includes Python and torch. The cache is a temporary one.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time

import torch

from inference.models.loading.config import read_architecture, stored_precision
from inference.models.loading.disk_cache import VARIABLE
from inference.models.loading.hub import locate
from inference.models.loading.load import load_weights
from inference.models.precision import Precision


def start(label, folder, precision):
    began, working = time.monotonic(), time.process_time()
    weights = load_weights(folder, torch.device("cpu"), precision)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{label} start: {time.monotonic() - began:.1f} s, of which the processor worked "
        f"{time.process_time() - working:.1f} s. Peak {peak / 1e9:.2f} GB, for "
        f"{precision.stored_bytes(weights.architecture) / 1e9:.2f} GB of {precision.name} weights"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("--dtype", choices=["int4", "int8"], default="int4", help="for floats")
    arguments = parser.parse_args()
    folder, dtype = locate(arguments.model), torch.bfloat16
    rounded = {
        "int4": Precision.int4(dtype, read_architecture(folder)),
        "int8": Precision.int8(dtype),
    }
    precision = stored_precision(folder, dtype) or rounded[arguments.dtype]
    with tempfile.TemporaryDirectory() as cache:
        os.environ[VARIABLE] = cache
        for label in ("First", "Second"):
            context = multiprocessing.get_context("spawn")
            process = context.Process(target=start, args=[label, folder, precision])
            process.start()
            process.join()


if __name__ == "__main__":
    main()
