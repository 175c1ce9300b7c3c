"""The protocol by which a terminal or an editor shows a run on a local folder."""

from contextlib import AbstractContextManager
from typing import Protocol

from agent import Event


class Display(Protocol):
    def show(self, event: Event) -> None:
        """Shows a step of the run, or the next piece of the model's reply."""

    def note(self, subject: str, sentence: str) -> None:
        """Shows something that is no step of the run, such as which model is used."""

    def loading(self) -> AbstractContextManager[None]:
        """Shows for the length of the block that the model is being loaded."""
