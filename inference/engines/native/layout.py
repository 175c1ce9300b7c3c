"""The structs of kernel/pass.c, field for field."""

from ctypes import Structure, c_float, c_int, c_void_p

TILE_TOKENS = 4
MAX_LANES = 16
MAX_HEAD_DIM = 256


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = _fields(c_void_p, "weights scales biases") + _fields(c_int, "rows columns")


class Layer(Structure):
    _fields_ = (
        *_fields(c_void_p, "attention_norm query_norm key_norm mlp_norm"),
        *_fields(Matrix, "qkv output gate_up down"),
    )


class Model(Structure):
    _fields_ = (
        *_fields(c_void_p, "layers final_norm turns"),
        ("head", Matrix),
        *_fields(c_int, "layer_count hidden heads kv_heads head_dim"),
        ("norm_eps", c_float),
        *_fields(c_void_p, "input_values input_scales products between scores"),
        *_fields(c_int, "score_stride threads"),
    )


class Cache(Structure):
    _fields_ = (("entries", c_void_p), *_fields(c_int, "capacity filled"))
