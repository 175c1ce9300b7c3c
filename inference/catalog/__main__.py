"""Runs `hotloop models`. docs/memory.md describes its output."""

import argparse
import json
import logging
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from inference.catalog import table
from inference.catalog.fits import Machine, ModelFits, model_fits
from inference.catalog.known import KNOWN_MODELS, find_config
from inference.device import device_name, pick_device
from inference.engines.ceiling import measure_read_ceiling
from inference.errors import InferenceError
from inference.memory import free_bytes, is_out_of_memory


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hotloop models",
        description="Says which models fit this machine, and the ceiling on their speed.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a hub name or a folder (default: a short list)")
    add("--device", metavar="D", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def survey(names: list[str], device_flag: str | None) -> tuple[Machine, list[ModelFits]]:
    device = pick_device(device_flag)
    with tempfile.TemporaryDirectory() as scratch:
        with ThreadPoolExecutor(len(names)) as pool:  # so that a silent hub is waited for once
            configs = list(pool.map(partial(find_config, scratch=Path(scratch)), names))
        machine = Machine(device, free_bytes(device), measure_read_ceiling(device))
        return machine, [model_fits(config, machine) for config in configs]


def main(arguments: list[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        machine, models = survey(options.models or [*KNOWN_MODELS], options.device)
    except InferenceError as error:
        print(error, file=sys.stderr)
        return 2
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        print(
            "The device's memory is full. Free some, or choose another --device.", file=sys.stderr
        )
        return 2
    except KeyboardInterrupt:
        return 130
    if options.json:
        about = asdict(machine) | {"device": device_name(machine.device)}
        print(json.dumps(about | {"models": [asdict(model) for model in models]}, indent=2))
    else:
        print(*table.lines(machine, models), sep="\n")
    return 0


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    sys.exit(main())
