"""What a slow link costs ordinary tensor parallelism, and how much of that delayed lanes hide.

    python -m benchmarks lanes --ranks 4

The ranks are CPU processes with one thread each, so it needs a core for each and one more. Every
transfer arrives late by one module's measured compute time. The weights are seeded random ones.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.slow_link import SlowLink
from inference.device import device_name
from inference.engines.cache import KVCache
from inference.lanes.group import RankGroup
from inference.lanes.rank import RankSetup, load_share
from inference.models.precision import Precision
from tests.inference import seeded

CPU = torch.device("cpu")
LAYERS, CONTEXT, TOKENS = 16, 128, 40
SIZES = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
}
KINDS = {"ordinary": {"lanes": 1, "lane_delay": 0}, "delayed": {"lane_delay": 2}}


def pass_seconds(model, cache):
    model.forward([1] * (CONTEXT - TOKENS), cache)
    times = []
    for _ in range(TOKENS):
        began = time.perf_counter()
        model.forward([1], cache)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ranks", type=int, choices=(2, 4, 8), default=2)
    ranks = parser.parse_args().ranks
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seeded.write_model(folder, "llama", **SIZES)

        def setup(latency):
            precision = Precision.floats(torch.float32)
            return RankSetup(folder, (CPU,) * ranks, precision, CONTEXT, 1, SlowLink(latency))

        alone = load_share(setup(0), 0)
        module = pass_seconds(alone, KVCache(alone.weights, CONTEXT)) / (2 * LAYERS)
        print(f"{ranks} ranks on {device_name(CPU)}. A module takes {module * 1e3:.2f} ms.")
        lost = {}
        for kind, config in KINDS.items():
            seeded.edit_json(folder / "config.json", **{"lanes": ranks} | config)
            seconds = []
            for latency in (0, module):
                with closing(RankGroup(setup(latency), exit)) as group:
                    seconds.append(pass_seconds(group, group.new_cache(CONTEXT)))
            lost[kind] = seconds[1] - seconds[0]
            print(
                f"{kind:9} a pass: {seconds[0] * 1e3:.1f} ms, and {seconds[1] * 1e3:.1f} when late"
            )
    print(f"Delayed lanes hide {1 - lost['delayed'] / lost['ordinary']:.0%} of what is lost.")


if __name__ == "__main__":
    main()
