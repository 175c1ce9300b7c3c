"""Loads a rank's share of a model, and runs the later ranks, which obey the first."""

import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from torch import distributed

from inference import limits
from inference.engines.cache import KVCache
from inference.errors import InferenceError
from inference.lanes.model import LaneModel
from inference.lanes.schedule import DistributedCommunicator
from inference.lanes.shares import share_of_layer, share_of_sizes
from inference.models.loading.config import read_architecture
from inference.models.loading.load import load_weights
from inference.models.precision import Precision


@dataclass(frozen=True)
class RankSetup:
    folder: Path
    devices: tuple[torch.device, ...]  # one for each rank
    precision: Precision
    context: int
    threads: int  # of each rank
    communicator: DistributedCommunicator


@dataclass(frozen=True)
class Forward:
    cache: int
    start: int
    count: int


@dataclass(frozen=True)
class Copy:
    source: int
    cache: int
    positions: slice


def load_share(setup: RankSetup, rank: int) -> LaneModel:
    """Loads one rank's share of the model. Only the first rank keeps the embedding and the head."""
    device, ranks, sizes = setup.devices[rank], len(setup.devices), read_architecture(setup.folder)
    torch.set_num_threads(setup.threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    keep = partial(share_of_layer, sizes=sizes, index=rank, count=ranks)
    weights = load_weights(setup.folder, device, setup.precision, keep)
    weights = replace(weights, architecture=share_of_sizes(sizes, ranks))
    if rank:
        nothing = weights.embedding[:0].clone()
        weights = replace(weights, embedding=nothing, head=replace(weights.head, values=nothing))
    return LaneModel(weights, setup.context, ranks)


def join(setup: RankSetup, rank: int, meeting: Path) -> None:
    """Joins the process group. The ranks are on one machine, so they listen only on loopback."""
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(
            f"{library}_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0"
        )
    distributed.init_process_group(
        "nccl" if setup.devices[rank].type == "cuda" else "gloo",  # on AMD cards, that is RCCL
        store=distributed.FileStore(str(meeting), len(setup.devices)),
        rank=rank,
        world_size=len(setup.devices),
        timeout=timedelta(seconds=limits.RANK_TIMEOUT),
    )


def _follow(leader: Connection) -> None:
    inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
    setup, rank = leader.recv()
    threading.Thread(target=_listen, args=[leader, inbox], daemon=True).start()
    try:
        model = load_share(setup, rank)
    except (InferenceError, MemoryError, torch.OutOfMemoryError) as error:
        leader.send(str(error).partition("\n")[0] or "It ran out of memory.")
        return
    leader.send("")
    caches: list[KVCache] = []
    while True:
        match inbox.get():
            case Path() as meeting:
                join(setup, rank, meeting)
                model.communicator = setup.communicator
            case int(capacity):
                caches.append(KVCache(model.weights, capacity))
            case Forward(cache, start, count):
                x = model.weights.embedding.new_empty(count, model.sizes.hidden)
                model.run(x, start, caches[cache])
            case Copy(source, cache, positions):
                caches[cache].copy_entries(caches[source], positions)


def _listen(leader: Connection, inbox: "queue.SimpleQueue[object]") -> None:
    """Ends this process when the first rank has ended, even in the middle of a transfer."""
    with suppress(EOFError, OSError):
        while True:
            inbox.put(leader.recv())
    os._exit(0)


def main(descriptor: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the first rank may still be draining
        signal.signal(number, signal.SIG_IGN)
    _follow(Connection(descriptor))
