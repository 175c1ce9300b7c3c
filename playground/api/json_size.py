"""Measures JSON without parsing it. Parsed, `[{},{},…]` takes 25 times the memory of its text."""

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
        brackets = quotes = commas = 0
        escape = ""
        for start in range(0, len(text), STEP):
            piece = text[start : start + STEP]
            piece = escape + (piece if isinstance(piece, str) else piece.decode("latin-1"))
            piece = piece.replace("\\\\", "").replace('\\"', "")
            escape = "\\" if piece.endswith("\\") else ""
            parts = piece.split('"')
            outside_strings = "".join(parts[quotes % 2 :: 2])
            quotes += len(parts) - 1
            brackets += outside_strings.count("{") + outside_strings.count("[")
            commas += outside_strings.count(",")
            if brackets + quotes // 2 > self.nodes or commas > self.values:
                return False
        return True

    def __str__(self) -> str:
        return f"{self.nodes:,} objects, lists and strings, and {self.values:,} values in all"
