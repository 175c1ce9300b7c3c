"""Keeps a few KV caches, so that going back to an earlier prompt doesn't prefill it again."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from inference import limits
from inference.engines.cache import KVCache
from inference.request import Chat, Raw, Request

SMALL_LOSS = 32  # tokens of a prompt that aren't worth a cache of their own


@dataclass(eq=False)
class _Slot:
    cache: KVCache
    owner: str | None = None
    path: str = ""
    prompt_length: int = 0
    typed_at: float = -math.inf  # when it last served an urgent request, if none other came since
    has_tools: bool = False  # these two are of the chat that it last served
    has_replies: bool = False


class PrefixCache:
    """Lends each request the KV cache that suits its prompt best.

    Nothing is shared between owners, since a quick answer would tell what another had sent.
    """

    def __init__(self, caches: Sequence[KVCache]) -> None:
        self._slots = [_Slot(cache) for cache in caches]  # the least recently used first
        self._reserved: Collection[KVCache | None] = ()

    def __len__(self) -> int:
        return len(self._slots)

    @contextmanager
    def borrow(self, request: Request, prompt: Sequence[int], reply: int) -> Iterator[KVCache]:
        """Lends a cache with room for the prompt and the start of a reply of `reply` tokens.

        It holds just the longest start of the prompt that the owner has anywhere. A reply that
        outgrows it goes on in a longer one, so a generous limit doesn't evict a long prompt.
        """
        path = "" if isinstance(request.prompt, Chat | Raw) else request.prompt.path
        slot = self._choose(request, path, prompt, len(prompt) + min(reply, limits.REPLY_ROOM))
        slot.owner, slot.path, slot.prompt_length = request.owner, path, len(prompt)
        slot.typed_at = time.monotonic() if request.urgent else -math.inf
        chat = request.prompt if isinstance(request.prompt, Chat) else Chat(())
        slot.has_tools = bool(chat.tools)
        slot.has_replies = any(message.role == "assistant" for message in chat.messages)
        self._slots.remove(slot)
        self._slots.append(slot)
        try:
            yield slot.cache
        except BaseException:
            slot.cache.truncate(0)  # a pass that failed may have left anything in it
            raise

    @contextmanager
    def reserve(self, caches: Collection[KVCache | None]) -> Iterator[None]:
        """Keeps paused requests' caches from being lent, unless there is no other to lend."""
        self._reserved = caches
        try:
            yield
        finally:
            self._reserved = ()

    def _choose(self, request: Request, path: str, prompt: Sequence[int], length: int) -> _Slot:
        owner, longest = request.owner, max(slot.cache.capacity for slot in self._slots)
        roomy = [slot for slot in self._slots if slot.cache.capacity >= min(length, longest)]
        own = {slot: slot.cache.reusable(prompt) for slot in self._slots if slot.owner == owner}
        best = max(reversed(own), key=own.__getitem__, default=None)
        shared = own[best] if best else 0
        usable = best and best in roomy and best.cache not in self._reserved
        if best and usable and _supersedes(best, path, shared):
            chosen = best
        else:
            chosen = self._least_needed(roomy, request)
        cache, held = chosen.cache, own.get(chosen, 0)
        cache.truncate(held)
        if best and held < shared:  # such as a system message, or the other open files
            cache.copy_entries(best.cache, slice(held, shared))
            cache.tokens.extend(prompt[held:shared])
        return chosen

    def _least_needed(self, roomy: list[_Slot], request: Request) -> _Slot:
        """Returns the slot to evict.

        An agent asks many things between two keys, so typists keep up to half of the caches.

        A keystroke takes a short cache if there is one, and leaves the long prompt in the other.
        Side requests, such as for a title, pass over the latest conversations that will go on.
        """
        lately = time.monotonic() - limits.TYPING_TIMEOUT
        typed = [slot for slot in reversed(self._slots) if slot.typed_at > lately]
        kept = typed[: len(self._slots) // 2]
        ongoing = [slot for slot in reversed(self._slots) if slot.has_replies]
        ongoing = ongoing[: len(self._slots) // 2]
        ongoing += [slot for slot in reversed(self._slots) if slot.has_tools][:1]

        def need(slot: _Slot) -> tuple[bool, int, bool, bool]:
            reserved, size = slot.cache in self._reserved, slot.cache.capacity * request.urgent
            return reserved, size, slot in kept, slot in ongoing

        return min(roomy, key=need)


def _supersedes(slot: _Slot, path: str, shared: int) -> bool:
    """Returns whether the new prompt is a later version of the slot's, which is then obsolete."""
    loss = slot.prompt_length - shared
    return loss <= shared and (loss <= SMALL_LOSS or (path != "" and path == slot.path))
