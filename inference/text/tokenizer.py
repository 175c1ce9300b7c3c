"""A checkpoint's tokenizer, changed so that no text can spell a control token.

Every added token counts as a control token, special or not. Each is renamed to a random alias that
never leaves this process. Text therefore always tokenises as text, and the only way to a control
token is to ask for it.
"""

import json
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers

from inference.models.loading.settings import Settings, damaged, unsupported

_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHER_BYTES = sorted(set(range(0x100)) - set(_PRINTABLE_BYTES))
# A byte-level vocabulary spells the unprintable bytes with the characters from U+0100 on.
_FROM_BYTE_LEVEL = dict(enumerate(_OTHER_BYTES, start=0x100))
_HTML_TAGS = ("<code>", "</code>")  # SmolLM3 adds these, and writes HTML with them
_FIRST_SURROGATE = 0xD800
_GUARD = "\udbff"  # stands for nothing, and keeps what is on its two sides apart
_PIECE = 65_536  # characters. Tokenising takes about 200 bytes of memory for each
_SHORT_TEXT = 256  # characters, which take less time to tokenise than to hand to another thread


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        file = Settings.read(folder / "tokenizer.json")
        if (kind := file.section("model").text("type", "BPE")) != "BPE":
            raise unsupported(f"{kind} tokenizers", "It reads BPE ones.")
        try:
            self._aliases = _rename_added_tokens(file.values)
            self._inner = tokenizers.Tokenizer.from_str(json.dumps(file.values))
        except Exception as error:  # the library raises nothing more specific
            raise damaged(file.path, f"is not a tokenizer ({error}). Download it again.") from None
        self._inner.no_truncation()
        self._inner.no_padding()

        added = {t.content: token for token, t in self._inner.get_added_tokens_decoder().items()}
        self.controls = {name: added[alias] for name, alias in self._aliases.items()}
        tags = {self.controls[name]: name.encode() for name in _HTML_TAGS if name in self.controls}
        self.control_ids = frozenset(self.controls.values()).difference(tags)
        self._bytes = _bytes_by_token(file.values, self.control_ids) | tags
        self.largest_text_token = max(self._bytes)
        sample = self._inner.encode("a")
        self.opening = tuple(sample.ids[: sample.special_tokens_mask.index(0)])  # such as BOS
        # SentencePiece puts a space before a text, which a continuation mustn't get.
        adds_space = b"".join(map(self.token_bytes, self.encode("\n"))) != b"\n"
        self._lead_in = self.encode("\n") if adds_space else []

        longest_first = sorted(self.controls, key=len, reverse=True)
        self._control_pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        initials = sorted({name.lstrip()[0] for name in self.controls})
        self._shield = {initial: chr(_FIRST_SURROGATE + i) for i, initial in enumerate(initials)}
        self._unshield = {new: old for old, new in self._shield.items()} | {_GUARD: ""}
        self._continuations = "\0".join(name.strip()[1:] for name in self.controls)
        finals = re.escape("".join({name.strip()[-1] for name in self.controls}) or "\0")
        self._first_word = re.compile(rf"\s*([^\s{finals}]*[{finals}]?)")

    def encode(self, text: str) -> list[int]:
        """Returns the ids of plain text, which never include a control token."""
        if len(text) < _SHORT_TEXT:
            return self._inner.encode(text, add_special_tokens=False).ids
        # Unlike `encode`, this skips the offsets and lets other threads run.
        return self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def encode_in_pieces(self, text: str) -> Iterator[tuple[int, list[int]]]:
        """Yields the length and the ids of each piece. Where two meet, a token may be split."""
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            yield len(piece), (self.encode_continuation if start else self.encode)(piece)

    def encode_continuation(self, text: str) -> list[int]:
        """Returns the ids of plain text that follows other text."""
        if self._lead_in:
            tokens = self.encode("\n" + text)
            if tokens[: len(self._lead_in)] == self._lead_in:
                return tokens[len(self._lead_in) :]
        return self.encode(text)

    def as_seen(self, text: str) -> str:
        """Returns what a model sees of a text. A tokenizer may normalise it, or drop some bytes."""
        spelled = b"".join(map(self.token_bytes, self.encode_continuation(text)))
        return spelled.decode(errors="replace")

    def shield(self, text: str) -> str:
        """Makes a user's text safe to put into markup.

        Each character that could begin a control token becomes a lone surrogate, which no valid
        request holds. So not even two texts that the markup joins can form one.
        """
        return _replace_each(text, self._shield)

    def shield_word(self, text: str) -> str:
        """Shields a text that markup may put just after a `<` of its own, as a tag's name."""
        word = self._first_word.match(text)
        continues = word and word[1] and word[1] in self._continuations
        return _GUARD + self.shield(text) if continues else self.shield(text)

    def encode_markup(self, markup: str) -> list[int]:
        """Returns the ids of markup, whose control tokens count as such outside shielded parts."""
        aliased = self._control_pattern.sub(lambda match: self._aliases[match[0]], markup)
        return self.encode(_replace_each(aliased, self._unshield))

    def first_control(self, markup: str) -> str:
        """Returns the name of the first control token in the markup, or an empty string."""
        found = self._control_pattern.search(markup)
        return found[0] if found else ""

    def token_bytes(self, token: int) -> bytes:
        """Returns a token's bytes, or none for a control token or an id that pads the embedding."""
        return self._bytes.get(token, b"")


def _replace_each(text: str, replacements: dict[str, str]) -> str:
    """Replaces characters. `str.translate` would hold the GIL for 0.1 ms per 1,000 of them."""
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _rename_added_tokens(spec: dict[str, Any]) -> dict[str, str]:
    """Renames the added tokens in `spec` to aliases, keeping every id. Returns the aliases."""
    secret, model, aliases = secrets.token_hex(16), spec["model"], {}
    for index, token in enumerate(spec.get("added_tokens") or ()):
        name = token["content"]
        if name.strip():  # some vocabularies add runs of spaces, which are only ever text
            token["content"] = aliases[name] = f"<{secret}:{index}>"
            if name in model["vocab"]:
                model["vocab"][aliases[name]] = model["vocab"].pop(name)
    if model.get("unk_token") in aliases:
        model["unk_token"] = aliases[model["unk_token"]]
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [pair for pair in pairs if aliases.keys().isdisjoint([*pair, "".join(pair)])]
    return aliases


def _bytes_by_token(spec: dict[str, Any], control_ids: frozenset[int]) -> dict[int, bytes]:
    byte_level = '"ByteLevel"' in json.dumps([spec.get("decoder"), spec.get("pre_tokenizer")])
    spell = _byte_level_bytes if byte_level else _sentencepiece_bytes
    table = {token: spell(piece) for piece, token in spec["model"]["vocab"].items()}
    table |= {token["id"]: token["content"].encode() for token in spec.get("added_tokens") or ()}
    return {token: data for token, data in table.items() if token not in control_ids}


def _byte_level_bytes(piece: str) -> bytes:
    try:
        return piece.translate(_FROM_BYTE_LEVEL).encode("latin-1")
    except UnicodeEncodeError:  # a piece that was put into the vocabulary as it is
        return piece.encode()


def _sentencepiece_bytes(piece: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()
