"""Shortens the ctypes declarations that mirror the kernels' structs."""


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]
