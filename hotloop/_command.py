"""The installed `hotloop` command."""

import sys
from importlib import import_module
from pathlib import Path


def main() -> int:
    # A wheel has the server's packages in here, where their names can't hide anyone's own.
    inside = Path(__file__).with_name("_server")
    sys.path.insert(0, str(inside if inside.is_dir() else inside.parents[1]))
    return int(import_module("playground.commands.cli").main())
