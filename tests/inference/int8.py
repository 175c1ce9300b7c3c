"""Models as the int8 copies have them, in float32, so that anything can run them."""

from dataclasses import replace

import torch

from inference.quantise import to_int8
from inference.weights import Layer, Linear, Weights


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


def converted(weights, convert):
    """In float32, with `convert` applied to each matrix but the embedding."""

    def part(value):
        if isinstance(value, Linear):
            return Linear(convert(value.weight), part(value.bias))
        return None if value is None else value.float()

    layers = tuple(Layer(*map(part, vars(layer).values())) for layer in weights.layers)
    rest = part(weights.embedding), layers, part(weights.final_norm), convert(weights.head)
    return Weights(weights.architecture, *rest)
