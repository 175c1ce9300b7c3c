"""The same weights as a `transformers` model, which shares no code with the engines."""

import torch
import transformers

from inference.models.formats.kv import FP8_CACHE


def named_tensors(weights):
    sizes = weights.architecture
    yield "model.embed_tokens.weight", weights.embedding
    yield "model.norm.weight", weights.final_norm
    yield "lm_head.weight", weights.head.decoded()
    qkv_rows = [sizes.query_width, sizes.kv_width, sizes.kv_width]
    for index, layer in enumerate(weights.layers):
        prefix = f"model.layers.{index}"
        yield f"{prefix}.input_layernorm.weight", layer.attention_norm
        yield f"{prefix}.post_attention_layernorm.weight", layer.mlp_norm
        if sizes.qk_norm:
            yield f"{prefix}.self_attn.q_norm.weight", layer.query_norm
            yield f"{prefix}.self_attn.k_norm.weight", layer.key_norm
        linears = [
            (layer.qkv, "self_attn", "qkv", qkv_rows),
            (layer.output, "self_attn", "o", sizes.hidden),
        ]
        if layer.router is None:
            linears.append((layer.gate_up, "mlp", ("gate", "up"), sizes.intermediate))
            linears.append((layer.down, "mlp", ("down",), sizes.hidden))
        else:
            yield f"{prefix}.mlp.gate.weight", layer.router
            yield f"{prefix}.mlp.experts.gate_up_proj", layer.gate_up.matrix.decoded()
            yield f"{prefix}.mlp.experts.down_proj", layer.down.matrix.decoded()
        for linear, module, names, rows in linears:
            for kind, tensor in (("weight", linear.matrix.decoded()), ("bias", linear.bias)):
                if tensor is not None:
                    for name, part in zip(names, tensor.split(rows), strict=True):
                        yield f"{prefix}.{module}.{name}_proj.{kind}", part


def family_of(sizes):
    """A family that has the model's features, and the settings that turn them on."""
    first = sizes.layers[0]
    if first.experts:
        return "qwen3_moe", {
            "num_experts": first.experts.count,
            "num_experts_per_tok": first.experts.chosen,
            "norm_topk_prob": first.experts.normalised,
            "moe_intermediate_size": first.intermediate,
        }
    if first.attention_scale:
        return "granite", {
            "attention_multiplier": first.attention_scale,
            "residual_multiplier": first.residual_scale,
            "embedding_multiplier": sizes.embedding_scale,
            "logits_scaling": 1 / sizes.logit_scale,
        }
    if first.window:
        kinds = ["sliding_attention" if each.window else "full_attention" for each in sizes.layers]
        return "smollm3", {
            "use_sliding_window": True,
            "sliding_window": first.window,
            "layer_types": kinds,
            "no_rope_layers": [int(each.rotated) for each in sizes.layers],
            **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
        }
    return "qwen3" if sizes.qk_norm else "qwen2" if sizes.qkv_bias > sizes.mlp_bias else "llama", {}


def config_of(sizes):
    family, settings = family_of(sizes)
    theta = sizes.rotary.frequencies[1] ** (-sizes.head_dim / 2)
    config = transformers.AutoConfig.for_model(
        family,
        hidden_size=sizes.hidden if family != "llama" else sizes.query_width,
        intermediate_size=sizes.intermediate,
        num_hidden_layers=len(sizes.layers),
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.kv_heads,
        head_dim=sizes.head_dim,
        vocab_size=sizes.vocab,
        rms_norm_eps=sizes.norm_eps,
        rope_parameters={"rope_type": "default", "rope_theta": theta},
        attention_bias=sizes.output_bias,
        mlp_bias=sizes.mlp_bias,
        **settings,
    )
    config.hidden_size = sizes.hidden  # Llama's config refuses one that the heads don't divide
    return config


class Fp8Cache(transformers.DynamicCache):
    def update(self, keys, values, *rest, **named):
        rounded = (FP8_CACHE.encode(entries).to(entries.dtype) for entries in (keys, values))
        return super().update(*rounded, *rest, **named)


def oracle(weights, dtype):
    config = config_of(weights.architecture)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, experts_implementation="eager"
        )
    model.load_state_dict({name: t.to(dtype) for name, t in named_tensors(weights)}, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(weights.device)
    model.cache_class = (
        Fp8Cache if weights.precision.cache == FP8_CACHE else transformers.DynamicCache
    )
    return model.eval()


@torch.inference_mode()
def logits_of(model, tokens, last):
    """A long text goes in pieces, or its attention would not fit in float32."""
    ids, cache = torch.tensor([tokens], device=model.device), model.cache_class()
    for piece in ids[:, :-last].split(4096, dim=1) if len(tokens) > last else ():
        model(piece, past_key_values=cache, logits_to_keep=1)
    return model(ids[:, -last:], past_key_values=cache).logits[0].float()


def routed_logits_of(model, tokens, last, choices):
    """Makes a mixture take the experts in `choices`, which is [position, layer, slot].

    Also returns its routers' own logits, as [position, layer, expert]. A dense model has None.
    """
    routers = [layer.mlp.gate for layer in model.model.layers if hasattr(layer.mlp, "gate")]
    seen = {router: [] for router in routers}

    def force(router, _, outputs):
        logits, start = outputs[0], sum(map(len, seen[router]))
        seen[router].append(logits.float())
        experts = choices[start : start + len(logits), routers.index(router), : router.top_k].long()
        shares = logits.float().softmax(-1).gather(1, experts)
        if router.norm_topk_prob:
            shares /= shares.sum(-1, keepdim=True)
        return logits, shares.to(logits.dtype), experts

    hooks = [router.register_forward_hook(force) for router in routers]
    logits = logits_of(model, tokens, last)
    for hook in hooks:
        hook.remove()
    return logits, torch.stack([*map(torch.cat, seen.values())], dim=1) if routers else None


def continued(model, tokens, count):
    """The tokens, and then the model's own greedy ones."""
    for _ in range(count):
        tokens = (*tokens, int(logits_of(model, tokens, 1).argmax()))
    return tokens
