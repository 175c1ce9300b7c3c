"""Asks for one suggestion at a time, and reports which suggestions were accepted."""

from collections.abc import Callable
from dataclasses import dataclass

from hotloop import AsyncClient, AsyncStream, Done, HotloopError
from playground import limits


@dataclass(frozen=True)
class Suggestion:
    number: int
    text: str


class Suggester:
    def __init__(
        self, client: AsyncClient, warn: Callable[[str], None], log: Callable[[str], None]
    ) -> None:
        self._client = client
        self._warn = warn
        self._log = log
        self._warned_of = ""
        self._latest: AsyncStream | None = None
        self._offered: dict[int, AsyncStream] = {}  # by number, oldest first
        self._count = 0
        self._undecided: AsyncStream | None = None

    async def suggest(
        self, prefix: str, suffix: str, path: str, context: dict[str, str]
    ) -> Suggestion | None:
        """Returns a suggestion, or None. A newer call cancels it, as not every editor does."""
        if self._latest:
            self._latest.cancel()
        # The cut moves in steps, so that typing keeps the model's cache.
        excess = max(len(prefix) - limits.LSP_SIDE_CHARACTERS, 0)
        prefix = prefix[excess + -excess % (limits.LSP_SIDE_CHARACTERS // 2) :]
        stream = self._latest = self._client.complete(
            prefix, suffix[: limits.LSP_SIDE_CHARACTERS], path=path, context=context
        )
        try:
            text = await stream.text()
        except HotloopError as error:
            if error.code != self._warned_of:  # once, and not at every key
                self._warned_of = error.code
                self._warn(str(error))
            return None
        finally:
            if is_latest := self._latest is stream:
                self._latest = None
        self._warned_of = ""
        if isinstance(done := await stream.wait(), Done) and done.notice:
            self._log(f"{path}: {done.notice}")
        return self._offer(stream, text) if is_latest and text.strip() else None

    def accept(self, number: int) -> None:
        if stream := self._offered.pop(number, None):
            stream.feedback(accepted=True)
            if stream is self._undecided:
                self._undecided = None

    async def close(self) -> None:
        await self._client.close()

    def _offer(self, stream: AsyncStream, text: str) -> Suggestion:
        """Numbers a suggestion, and reports the last as declined: editors report only accepts."""
        if self._undecided:
            self._undecided.feedback(accepted=False)
        self._undecided = stream
        self._count += 1
        self._offered[self._count] = stream
        self._offered.pop(self._count - limits.LSP_SUGGESTIONS, None)
        return Suggestion(self._count, text)
