"""A model as the monokernel's int8 copy has it, in float32, so that anything can run it."""

from dataclasses import replace

import torch

from inference.quantise import to_int8


def _rounded(weight, gain=None):
    values, scales = to_int8(weight, gain)
    return values * scales[:, None]


def as_int8_rounds_them(weights):
    def linear(old, gain=None):
        return replace(old, weight=_rounded(old.weight, gain))

    ones = torch.ones_like(weights.final_norm)
    layers = tuple(
        replace(
            layer,
            attention_norm=ones,
            qkv=linear(layer.qkv, layer.attention_norm),
            output=linear(layer.output),
            mlp_norm=ones,
            gate_up=linear(layer.gate_up, layer.mlp_norm),
            down=linear(layer.down),
        )
        for layer in weights.layers
    )
    head = _rounded(weights.head, weights.final_norm)
    return replace(weights, layers=layers, final_norm=ones, head=head)
