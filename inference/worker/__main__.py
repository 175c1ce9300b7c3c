"""Runs a worker. SIGTERM lets it finish the request in hand, and SIGINT doesn't.

It exits with 0 when told to stop, with 1 after a GPU fault, and with 2 if it can't start.
"""

import logging
import os
import signal
import sys

from inference.errors import InferenceError
from inference.worker.options import parse_options
from inference.worker.process import Worker


def main() -> int:
    options = parse_options()
    _set_up_output()
    signal.signal(signal.SIGINT, _interrupt_once)
    try:
        worker = Worker(options)
        signal.signal(signal.SIGTERM, lambda *_: worker.drain())
        worker.run()
    except KeyboardInterrupt:
        pass
    except InferenceError as error:
        print(error, file=sys.stderr)
        return 1 if error.code == "device_fault" else 2
    return 0


def _set_up_output() -> None:
    """Sends the log to stdout, leaving stderr for progress bars and for why a start failed."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("inference").addHandler(handler)
    logging.getLogger("inference").setLevel(logging.INFO)


def _interrupt_once(*_: object) -> None:
    """Raises on the first Ctrl-C only, since a second must not cut short the requeueing."""
    signal.signal(signal.SIGINT, lambda *_: None)
    raise KeyboardInterrupt


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # the serving thread may be deep in a download or a pass, which can't be left
