"""`python -m inference.worker.check`: what would stop a worker that is given these flags.

It prints a sentence, and exits with 2 if that names a problem. No weight is downloaded or loaded.
"""

import sys

from inference.device import device_name, pick_device
from inference.errors import InferenceError
from inference.models.loading.hub import is_present
from inference.models.loading.plan import plan_loading
from inference.text.input_processor import InputProcessor
from inference.worker.options import Options, parse_options
from inference.worker.placement import locate_model, place_model


def check(options: Options) -> str:
    """Returns how the model would be held, or raises what a start would."""
    device = pick_device(options.device)
    name, folder = locate_model(options, device, weights=False)
    placed = place_model(options, device, folder)
    precision, context = placed.fit.precision, placed.fit.context
    InputProcessor(folder, placed.budget.sizes.vocab, context)
    fits = (
        f"{name} fits on {device_name(device)} in {precision.name}, "
        f"with a context of {context:,} tokens."
    )
    if not is_present(name):
        return f"{fits} `hotloop up` will download its weights."
    plan_loading(folder, precision)
    return fits


if __name__ == "__main__":
    try:
        print(check(parse_options()))
    except InferenceError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
