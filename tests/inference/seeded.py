"""Small checkpoints that `transformers` writes, with a tokenizer laid out like Qwen2.5-Coder's."""

import argparse
import difflib
import inspect
import json
from pathlib import Path

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

QWEN_VOCAB = 4096
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
NOT_SPECIAL = [
    *("<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>"),
    *("<|repo_name|>", "<|file_sep|>", "<tool_call>", "[NOTE]"),
]
TEMPLATE = """\
{% for message in messages %}
    {% if message.role == 'system' and not loop.first %}
        {{ raise_exception('Only the first message may be a system message.') }}
    {% endif %}
<|im_start|>{{ message.role }}
{{ message.content | trim }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
CORPUS = [
    "def area(radius):\n    return 3.14 * radius * radius\n\n",
    "total = sum(len(line) for line in lines)\nprint(total)\n",
    "system user assistant project naïve café",
]
SIZES = {
    "vocab_size": 448,  # more than the tokenizer has, as in Qwen's padded embeddings
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
GRANITE_SCALES = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
}
FAMILY_SIZES = {
    "qwen3_moe": {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "granite": GRANITE_SCALES,
    "granitemoe": GRANITE_SCALES | {"num_local_experts": 6, "num_experts_per_tok": 3},
}


def write_tokenizer(folder: Path):
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=330, initial_alphabet=alphabet, show_progress=False
    )
    inner.train_from_iterator(CORPUS, trainer)
    inner.add_special_tokens(SPECIAL)
    inner.add_tokens(NOT_SPECIAL)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|im_end|>", chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def write_model(
    folder: Path, family: str = "qwen2", shard_size: str = "1GB", published: bool = True, **options
):
    """Fresh biases are 0 and fresh gains 1, which would hide their loss, so all are drawn anew.

    Tensors are named as in `published` checkpoints, or else as `transformers` 5 holds them.
    """
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    options = SIZES | FAMILY_SIZES.get(family, {}) | options
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **options))
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        mean, spread = (1, 0.3) if "norm" in name else (0, 0.2)
        parameter.data.normal_(mean, spread, generator=generator)
    model.save_pretrained(folder, max_shard_size=shard_size, save_original_format=published)
    return model.eval()


def write_endless(folder: Path, **options):
    """A seeded checkpoint whose greedy reply is always letters, and never ends by itself."""
    vocabulary = write_tokenizer(folder).get_vocab()
    letters = [token for piece, token in vocabulary.items() if piece.isascii() and piece.isalpha()]
    model = write_model(folder, max_position_embeddings=200_000, **options)
    head = model.lm_head.weight.data
    head[[token for token in range(len(head)) if token not in letters]] = 0
    model.save_pretrained(folder)
    return folder


def edit_json(path: Path, *, without=(), **changes):
    values = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in values.items() if k not in without}))


def edit_tensors(folder: Path, change):
    from safetensors.torch import load_file, save_file

    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def write_qwen_tokenizer(folder: Path):
    """Qwen2's normaliser and pre-tokeniser, with merges that are learned from real code."""
    import tokenizers
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    steps = tokenizers.pre_tokenizers
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.normalizer = tokenizers.normalizers.NFC()
    inner.pre_tokenizer = steps.Sequence(
        [
            steps.Split(tokenizers.Regex(PRETOKENIZE_REGEX), "isolated"),
            steps.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    inner.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=QWEN_VOCAB - len(SPECIAL + NOT_SPECIAL),
        initial_alphabet=steps.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator([source_code()], trainer)
    inner.add_special_tokens(SPECIAL)
    inner.add_tokens(NOT_SPECIAL)
    inner.save(str(folder / "tokenizer.json"))


def source_code():
    """A few hundred kilobytes of real Python, which doesn't change when ours does."""
    modules = (argparse, difflib, inspect)
    return "".join(Path(module.__file__).read_text() for module in modules)
