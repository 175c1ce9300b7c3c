"""Makes API keys, finds the one that a request brought, and notices when one is revoked."""

import asyncio
import hashlib
import logging
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from django.core.signing import BadSignature, TimestampSigner
from django.db import DatabaseError, connection

from playground import limits
from playground.accounts.models import ApiKey

log = logging.getLogger(__name__)

PREFIX = "hl_"
COOKIE = "hotloop_key"
SHAPE = re.compile(rf"{PREFIX}[0-9a-f]{{48}}")

# A thread of its own keeps its connection open, and never waits behind a slow page.
_reader = ThreadPoolExecutor(1, thread_name_prefix="keys")


def create_key(name: str, staff: bool) -> str:
    """The new key's secret, which nothing can tell again."""
    secret = PREFIX + secrets.token_hex(24)
    ApiKey.objects.create(name=name, digest=_digest(secret), staff=staff)
    return secret


async def find_key(secret: str) -> ApiKey | None:
    return next(iter(await _read([_digest(secret)])), None) if SHAPE.fullmatch(secret) else None


def signed_in_with(key: ApiKey) -> str:
    """A cookie's value. It is no key itself, and the database alone can't make one."""
    return str(TimestampSigner(salt=COOKIE).sign(key.digest))


async def find_signed_in(cookies: Mapping[str, str]) -> ApiKey | None:
    if COOKIE not in cookies:
        return None
    try:
        digest = TimestampSigner(salt=COOKIE).unsign(cookies[COOKIE], limits.SIGN_IN_AGE)
    except BadSignature:
        return None
    return next(iter(await _read([digest])), None)


class Revocations:
    """Asks the database about every key that has a socket open, in one query at a time."""

    def __init__(self) -> None:
        self._watched: dict[Callable[[], Awaitable[None]], str] = {}
        self._polling: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def watching(
        self, key: ApiKey, on_revoked: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        self._watched[on_revoked] = key.digest
        self._polling = self._polling or asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._watched.pop(on_revoked, None)
            if not self._watched and self._polling:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(limits.KEY_CHECK_INTERVAL)
            asked = set(self._watched.values())
            try:
                revoked = asked - {key.digest for key in await _read(list(asked))}
            except DatabaseError as error:
                log.warning("Can't check for revoked keys (%s). Trying again.", error)
                continue
            for on_revoked, digest in list(self._watched.items()):
                if digest in revoked:
                    await on_revoked()


revocations = Revocations()


def _digest(secret: str) -> str:
    """No salt and no slow hash: 192 random bits can't be guessed."""
    return hashlib.sha256(secret.encode()).hexdigest()


async def _read(digests: list[str]) -> list[ApiKey]:
    def read() -> list[ApiKey]:
        try:
            return list(ApiKey.objects.filter(digest__in=digests))
        except DatabaseError:
            connection.close()  # the next read opens a new one
            raise

    return await asyncio.get_running_loop().run_in_executor(_reader, read)
