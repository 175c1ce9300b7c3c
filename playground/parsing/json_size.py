"""Measures JSON without parsing it. Parsed, `[{},{},…]` takes 25 times the memory of its text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

STEP = 1 << 16  # characters that are looked at together


@dataclass(frozen=True)
class JsonSize:
    nodes: int  # objects, lists and strings, of which a field's name is one
    values: int  # of any type, in objects and lists. The first of each is not counted

    def holds(self, text: str | bytes) -> bool:
        """Returns whether the text is within this size. Bytes are taken for UTF-8."""
        if len(text) <= min(self.nodes, self.values):
            return True
        # Most long texts fit even when what their strings hold is counted, which is much quicker.
        return self._fits(_pieces(text)) or self._fits(_with_empty_strings(_pieces(text)))

    def _fits(self, pieces: Iterable[str]) -> bool:
        brackets = quotes = commas = 0
        for piece in pieces:
            brackets += piece.count("{") + piece.count("[")
            quotes += piece.count('"')
            commas += piece.count(",")
            if brackets + quotes // 2 > self.nodes or commas > self.values:
                return False
        return True

    def __str__(self) -> str:
        return f"{self.nodes:,} objects, lists and strings, and {self.values:,} values in all"


def _pieces(text: str | bytes) -> Iterator[str]:
    for start in range(0, len(text), STEP):
        piece = text[start : start + STEP]
        yield piece if isinstance(piece, str) else piece.decode("latin-1")


def _with_empty_strings(pieces: Iterable[str]) -> Iterator[str]:
    """Yields what stands outside the strings in each piece, and then the strings' quotes."""
    quotes, escape = 0, ""
    for piece in pieces:
        plain = (escape + piece).replace("\\\\", "").replace('\\"', "")
        escape = "\\" if plain.endswith("\\") else ""
        parts = plain.split('"')
        yield "".join(parts[quotes % 2 :: 2]) + '"' * (len(parts) - 1)
        quotes += len(parts) - 1
