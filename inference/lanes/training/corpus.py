"""Tokenises local source code for training, and holds some files out."""

import random
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor

from inference.errors import InferenceError

END_OF_TEXT = "<|endoftext|>"
MOST_CHARACTERS = 50_000_000
HELD_OUT_EVERY = 20  # files


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    training: Tensor
    held_out: Tensor


def read_corpus(folder: Path, vocab: int, least_tokens: int) -> Corpus:
    texts = _distinct_texts(folder)
    held_out = texts[::HELD_OUT_EVERY]
    del texts[::HELD_OUT_EVERY]
    tokenizer = _learn_tokenizer(texts, vocab)

    def encode(files: list[str]) -> Tensor:
        encodings = tokenizer.encode_batch_fast([text + END_OF_TEXT for text in files])
        tokens = torch.tensor([token for encoding in encodings for token in encoding.ids])
        if len(tokens) < least_tokens:
            problem = f"{folder} has too little Python to train on and to hold some out."
            raise InferenceError("no_corpus", f"{problem} Name a larger --source.")
        return tokens

    return Corpus(tokenizer, encode(texts), encode(held_out))


def _distinct_texts(folder: Path) -> list[str]:
    found = folder.rglob("*.py")
    paths = sorted(path for path in found if "site-packages" not in path.relative_to(folder).parts)
    random.Random(0).shuffle(paths)
    texts, room = dict[str, None](), MOST_CHARACTERS
    for path in paths:
        with suppress(OSError, UnicodeError):
            text = path.read_text(encoding="utf-8-sig")
            if (room := room - len(text)) < 0:
                break
            texts[text] = None
    return list(texts)


def _learn_tokenizer(texts: list[str], vocab: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
