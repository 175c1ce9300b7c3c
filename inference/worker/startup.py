"""From the command line to a model that is loaded and warm. Cheap checks come first."""

import gc
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from inference import limits
from inference.budget import spare_caches
from inference.device import device_name, pick_device
from inference.engines.cache import KVCache
from inference.engines.ceiling import measure_read_ceiling
from inference.engines.drafting import public_code
from inference.engines.protocol import DraftingEngine, Engine, Job
from inference.errors import InferenceError
from inference.memory import is_out_of_memory
from inference.models.loading.hub import locate, locate_default
from inference.request import Completion, Request
from inference.status import WorkerInfo
from inference.text.matcher import Grammars
from inference.text.prompter import Prompter
from inference.worker.caches import CachePool
from inference.worker.options import Options
from inference.worker.placement import OneDevice
from inference.worker.ranks import SeveralDevices
from inference.worker.runtime import Runtime

log = logging.getLogger(__name__)

WARM_UP_CODE = "def add(a, b):\n    return a + b\n\n" * 4 + "total = "  # heals the commonest tail
LONG_WARM_UP_TOKENS = 1500


def start(options: Options, worker_id: str, announce: Callable[[WorkerInfo], None]) -> Runtime:
    """`announce` hears what is known so far. The returned runtime's info says `ready`."""
    device = pick_device(options.device)
    place = partial(SeveralDevices if options.ranks > 1 else OneDevice, options, device)
    name = options.model or "the default model"
    try:  # on a full GPU, even asking what is free fails
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if options.model is None:
            name, folder = locate_default(device.type, place)
        else:
            folder = locate(options.model, place)
        info = WorkerInfo(worker_id, model=name, device=device_name(device))
        announce(info)
        return _load(options, folder, device, place(folder), info)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InferenceError(
            "out_of_memory",
            f"{device_name(device)} ran out of memory while loading {name}. "
            "Free some memory, or choose a smaller --model or a shorter --context.",
        ) from None


def _load(
    options: Options,
    folder: Path,
    device: torch.device,
    place: OneDevice | SeveralDevices,
    info: WorkerInfo,
) -> Runtime:
    precision, context = place.fit.precision, place.fit.context
    longest = options.context or limits.COMPLETION_PROMPT_TOKENS.get(device.type)
    vocab = place.budget.sizes.vocab
    prompter = Prompter(folder, vocab, context, longest)
    grammars = Grammars(prompter.tokenizer, vocab, prompter.stop_tokens)
    read_ceiling = measure_read_ceiling(device)

    log.info(
        "Loading %s on %s in %s, with a context of %s tokens in %s.",
        *(info.model, info.device, precision.name, f"{context:,}", precision.cache.name),
    )
    place.load()
    cache = place.new_cache(context)
    engine, reason = place.engine(read_ceiling)
    log.info("Using the %s engine. %s", engine.name, reason)
    if public_code.is_wanted():
        threading.Thread(
            target=_give_draft_table, args=(engine, folder, vocab), daemon=True
        ).start()
    _warm_up(engine, prompter, cache)
    # The budget counts too, since a CPU's unwritten cache and mapped weights still look free.
    planned = place.budget.free_bytes - place.fit.needed_bytes
    found = place.free_bytes() - limits.WORKING_BYTES[device.type]
    spares = spare_caches(min(planned, found), cache.entries.nbytes // context, context)
    caches = CachePool([cache, *map(place.new_cache, spares)])
    gc.collect()
    gc.freeze()  # or each full collection would walk all of torch, in the middle of a reply

    info = replace(
        info,
        state="ready",
        engine=engine.name,
        engine_reason=reason,
        dtype=precision.name,
        kv_dtype=precision.cache.name,
        ranks=options.ranks,
        context=context,
        fill_in_middle=prompter.fill_in_middle,
        read_ceiling=read_ceiling,
    )
    return Runtime(info, place.model.weights, engine, prompter, grammars, caches)


def _give_draft_table(engine: DraftingEngine, folder: Path, vocab: int) -> None:
    """The engine serves meanwhile, and drafts from each request's own text alone."""
    try:
        engine.draft_table = public_code.draft_table(folder / "tokenizer.json", vocab)
        log.info("The draft table is ready.")
    except (InferenceError, OSError) as error:
        log.warning("New code will be written more slowly than it could be. %s", error)


def _warm_up(engine: Engine, prompter: Prompter, cache: KVCache) -> None:
    """Runs the engine greedy and sampled, so that no request waits for a library to load."""
    greedy = Request("warm-up", "", Completion(WARM_UP_CODE), seed=0, max_tokens=2)
    for request in (greedy, replace(greedy, temperature=1.0, top_k=20, top_p=0.9)):
        cache.truncate(0)
        list(engine.generate(prompter.prepare(request).job, cache))
    cache.truncate(0)
    if cache.entries.is_cuda:  # a long prompt takes other kernels
        list(engine.generate(Job((0,) * min(LONG_WARM_UP_TOKENS, cache.capacity), 1), cache))
        cache.truncate(0)
