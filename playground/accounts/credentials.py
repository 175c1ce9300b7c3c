"""Looks up a request's API key or session, and notices when either is revoked."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeVar

from django import db
from django.contrib.auth import HASH_SESSION_KEY, SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from playground import limits
from playground.accounts.keys import SHAPE
from playground.accounts.models import ApiKey, Guest, digest_of, owner_of

log = logging.getLogger(__name__)

T = TypeVar("T")
A = TypeVar("A")

# A thread of its own keeps its connection open, and never waits behind a slow page.
_reader = ThreadPoolExecutor(1, thread_name_prefix="credentials")


@dataclass(frozen=True)
class Credential:
    kind: Literal["key", "session", "guest"]
    value: str  # the key's digest, the session's key, or the guest's name as an owner
    shown: datetime = field(default_factory=timezone.now)


@dataclass(frozen=True)
class ValidKey:
    digest: str
    owner: str  # never by its secret, so that a key's replacement takes over its runs
    staff: bool


async def find_key(secret: str) -> ValidKey | None:
    found = await _read(_keys, [digest_of(secret)]) if SHAPE.fullmatch(secret) else {}
    return next(iter(found.values()), None)


async def find_user(session_key: str) -> User | None:
    found = await _read(_users, [session_key]) if session_key.isalnum() else {}
    return found.get(session_key)


class RevocationPoller:
    """Asks the database every second, for all open sockets at once, which credentials ended."""

    def __init__(self) -> None:
        self._watched: dict[Callable[[], Awaitable[None]], Credential] = {}
        self._polling: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def watching(
        self, credential: Credential, on_ended: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        self._watched[on_ended] = credential
        self._polling = self._polling or asyncio.create_task(self._poll())
        try:
            yield
        finally:
            del self._watched[on_ended]
            if not self._watched and self._polling:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(limits.CREDENTIAL_CHECK_INTERVAL)
            try:
                ended = await _read(_ended, set(self._watched.values()))
            except db.Error as error:
                log.warning("Can't check for revoked keys (%s). Trying again.", error)
                continue
            closings = [close() for close, held in self._watched.items() if held in ended]
            await asyncio.gather(*closings, return_exceptions=True)


revocations = RevocationPoller()


def _keys(digests: Collection[str]) -> dict[str, ValidKey]:
    """Returns the valid keys. It runs at each keystroke, and models would take twice as long."""
    columns = ("digest", "name", "staff", "user__username", "user__is_active")
    rows = ApiKey.objects.filter(digest__in=digests).values_list(*columns)
    return {
        digest: ValidKey(digest, owner_of(user) if user else f"key-{name}", staff)
        for digest, name, staff, user, is_active in rows
        if is_active or not user
    }


def _users(session_keys: Collection[str]) -> dict[str, User]:
    """Returns each valid session's user: Django's own check, for many in two queries."""
    live = Session.objects.filter(session_key__in=session_keys, expire_date__gt=timezone.now())
    sessions = {row.session_key: row.get_decoded() for row in live}
    ids = {key: int(held[SESSION_KEY]) for key, held in sessions.items() if SESSION_KEY in held}
    users = User.objects.filter(is_active=True).in_bulk(set(ids.values()))
    return {
        key: user
        for key, user_id in ids.items()
        if (user := users.get(user_id))
        and constant_time_compare(sessions[key].get(HASH_SESSION_KEY), user.get_session_auth_hash())
    }


def _ended(credentials: set[Credential]) -> set[Credential]:
    def values(kind: str) -> set[str]:
        return {credential.value for credential in credentials if credential.kind == kind}

    live = {"key": _keys(values("key")), "session": _users(values("session"))}
    moved = Guest.objects.filter(owner__in=values("guest")).exclude(signed_in=None)
    signed_in = dict(moved.values_list("owner", "signed_in"))

    def has_ended(held: Credential) -> bool:
        if held.kind == "guest":
            return signed_in.get(held.value, held.shown) > held.shown
        return held.value not in live[held.kind]

    return set(filter(has_ended, credentials))


async def _read(query: Callable[[A], T], argument: A) -> T:
    def read() -> T:
        try:
            return query(argument)
        except db.Error:  # the server may have restarted since this connection was last used
            db.connection.close()
            return query(argument)

    return await asyncio.get_running_loop().run_in_executor(_reader, read)
