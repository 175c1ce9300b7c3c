"""The host's view of the struct in kernel/launch.cuh, which says what each field is."""

from ctypes import Structure, c_float, c_int, c_uint64, c_void_p

MAX_WIDTH = 16  # tokens in one pass


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Launch(Structure):
    _fields_ = (
        *_fields(c_void_p, "stream stream_starts embedding biases head_gains turns"),
        *_fields(c_void_p, "cache corpus stop_tokens first_tokens script scores"),
        *_fields(c_void_p, "reply reports cancel timed_out"),
        *_fields(c_uint64, "noise_key timeout"),
        *_fields(c_int, "capacity cached prompt_start prompt_length final_length"),
        *_fields(c_int, "stop_count max_drafted top_k"),
        *_fields(c_float, "top_p coldness repetition_penalty"),
        *_fields(c_int * MAX_WIDTH, "pass_costs"),
        *_fields(c_int, "ring_bytes copy_bytes most_in_flight"),
        *_fields(c_int, "prefetch_bytes prefetch_cycles prefetch_positions"),
    )
