"""What a worker says about itself in each heartbeat."""

import socket
from dataclasses import dataclass
from typing import Literal


def worker_name(process_id: int) -> str:
    """Returns the start of a worker's id, by which its parent tells it from other workers."""
    return f"{socket.gethostname()}-{process_id}"


@dataclass(frozen=True)
class WorkerInfo:
    """Describes a worker. While it loads, what it doesn't know yet stays at the defaults."""

    id: str
    state: Literal["loading", "ready"] = "loading"
    model: str = ""
    engine: str = ""
    engine_reason: str = ""
    device: str = ""
    dtype: str = ""
    kv_dtype: str = ""
    ranks: int = 1  # devices that share each request. The other figures are the first one's
    context: int = 0  # the most tokens in a prompt and its reply
    fill_in_middle: bool = False
    read_ceiling: float = 0.0  # bytes a second
    memory_bytes: int = 0  # held on the device
