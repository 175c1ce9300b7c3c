"""The same weights as a `transformers` model, which shares no code with the engines."""

import torch
import transformers


def named_tensors(weights):
    sizes = weights.architecture
    yield "model.embed_tokens.weight", weights.embedding
    yield "model.norm.weight", weights.final_norm
    yield "lm_head.weight", weights.head
    qkv_rows = [sizes.query_width, sizes.kv_width, sizes.kv_width]
    for index, layer in enumerate(weights.layers):
        prefix = f"model.layers.{index}"
        yield f"{prefix}.input_layernorm.weight", layer.attention_norm
        yield f"{prefix}.post_attention_layernorm.weight", layer.mlp_norm
        if sizes.qk_norm:
            yield f"{prefix}.self_attn.q_norm.weight", layer.query_norm
            yield f"{prefix}.self_attn.k_norm.weight", layer.key_norm
        for linear, module, names, rows in (
            (layer.qkv, "self_attn", "qkv", qkv_rows),
            (layer.output, "self_attn", "o", sizes.hidden),
            (layer.gate_up, "mlp", ("gate", "up"), sizes.intermediate),
            (layer.down, "mlp", ("down",), sizes.hidden),
        ):
            for kind, tensor in (("weight", linear.weight), ("bias", linear.bias)):
                if tensor is not None:
                    for name, part in zip(names, tensor.split(rows), strict=True):
                        yield f"{prefix}.{module}.{name}_proj.{kind}", part


def config_of(sizes):
    family = "qwen3" if sizes.qk_norm else "qwen2" if sizes.qkv_bias > sizes.mlp_bias else "llama"
    theta = sizes.rotary.frequencies[1] ** (-sizes.head_dim / 2)
    config = transformers.AutoConfig.for_model(
        family,
        hidden_size=sizes.hidden if family != "llama" else sizes.query_width,
        intermediate_size=sizes.intermediate,
        num_hidden_layers=sizes.layers,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.kv_heads,
        head_dim=sizes.head_dim,
        vocab_size=sizes.vocab,
        rms_norm_eps=sizes.norm_eps,
        rope_parameters={"rope_type": "default", "rope_theta": theta},
        attention_bias=sizes.output_bias,
        mlp_bias=sizes.mlp_bias,
    )
    config.hidden_size = sizes.hidden  # Llama's config refuses one that the heads don't divide
    return config


def oracle(weights, dtype):
    config = config_of(weights.architecture)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    model.load_state_dict({name: t.to(dtype) for name, t in named_tensors(weights)}, assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(weights.device)
    return model.eval()


@torch.inference_mode()
def logits_of(model, tokens, last):
    """A long text goes in pieces, or its attention would not fit in float32."""
    ids, cache = torch.tensor([tokens], device=model.device), transformers.DynamicCache()
    for piece in ids[:, :-last].split(4096, dim=1) if len(tokens) > last else ():
        model(piece, past_key_values=cache, logits_to_keep=1)
    return model(ids[:, -last:], past_key_values=cache).logits[0].float()


def continued(model, tokens, count):
    """The tokens, and then the model's own greedy ones."""
    for _ in range(count):
        tokens = (*tokens, int(logits_of(model, tokens, 1).argmax()))
    return tokens
