"""Turns the status codes of NVRTC and the CUDA driver into exceptions."""

from typing import Any


class KernelError(RuntimeError):
    """The kernel could not be built, loaded or launched."""


def checked(result: tuple[Any, ...]) -> Any:
    """Takes a call's (status, *values), and returns its one value, or the tuple of several."""
    status, *values = result
    if status:
        raise KernelError(f"CUDA answered {status.name}")
    return values[0] if len(values) == 1 else tuple(values)
