"""How each family marks the reasoning that comes before its answer."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningStyle:
    opening: str
    closing: str
    answer_tags: tuple[str, ...] = ()  # a pair that the answer then stands between

    @property
    def markers(self) -> tuple[str, ...]:
        return self.opening, self.closing, *self.answer_tags

    @property
    def instruction(self) -> str:
        """Asks for reasoning, where a template does so only in its default system message."""
        place = f" between {''.join(self.answer_tags)}" if self.answer_tags else ""
        return (
            "Think the request through before you answer. Write your thoughts between "
            f"{self.opening}{self.closing}, and then your response{place}."
        )


STYLES = (
    ReasoningStyle("<think>", "</think>", ("<response>", "</response>")),  # Granite
    ReasoningStyle("<think>", "</think>"),  # Qwen3 and SmolLM3
    ReasoningStyle("[THINK]", "[/THINK]"),  # Mistral
)


def find_style(template: str, controls: Collection[str]) -> ReasoningStyle | None:
    """Returns the first style whose markers a checkpoint's template or vocabulary has."""
    for style in STYLES:
        if all(marker in template or marker in controls for marker in style.markers):
            return style
    return None
