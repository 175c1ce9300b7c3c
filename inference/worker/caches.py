"""A few KV caches, so that going back to an earlier prompt doesn't prefill it again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from inference.engines.cache import KVCache


@dataclass(eq=False)
class _Slot:
    cache: KVCache
    owner: str | None = None
    prompt_length: int = 0


class CachePool:
    """Nothing is shared between owners, since a quick answer would tell what another had sent."""

    def __init__(self, caches: Sequence[KVCache]) -> None:
        self._slots = [_Slot(cache) for cache in caches]  # the least recently used first

    @contextmanager
    def borrow(self, owner: str, prompt: Sequence[int]) -> Iterator[KVCache]:
        """A cache that holds the longest start of the prompt that this owner has anywhere."""
        slot = self._choose(owner, prompt)
        slot.owner, slot.prompt_length = owner, len(prompt)
        self._slots.remove(slot)
        self._slots.append(slot)
        try:
            yield slot.cache
        except BaseException:
            slot.cache.truncate(0)  # a pass that failed may have left anything in it
            raise

    def _choose(self, owner: str, prompt: Sequence[int]) -> _Slot:
        oldest = self._slots[0]
        own = {slot: slot.cache.reusable(prompt) for slot in self._slots if slot.owner == owner}
        if not own:
            oldest.cache.truncate(0)
            return oldest
        best = max(own, key=own.__getitem__)
        shared = own[best]
        if best is oldest or 2 * shared >= best.prompt_length:
            return best
        # It shares little, such as a system message: copy that, and keep the rest for later.
        oldest.cache.truncate(0)
        oldest.cache.entries[..., :shared, :] = best.cache.entries[..., :shared, :]
        oldest.cache.tokens.extend(prompt[:shared])
        return oldest
