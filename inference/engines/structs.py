"""Shorthand for the ctypes twins of the kernels' structs."""


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]
