"""A websocket message while it arrives."""

from tempfile import SpooledTemporaryFile
from typing import Any

END_BYTES = 4096  # that are kept from each end of a message that is too large
MEMORY_BYTES = 256 << 10  # past this, a message waits for its end on the disk


class Incoming:
    """Keeps a message of up to `most` bytes, and of a longer one only the two ends."""

    def __init__(self, most: int, *, is_binary: bool) -> None:
        self.size = 0
        self._most = most
        self._is_binary = is_binary
        self._head = self._tail = b""
        self._kept = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 (`close` does)

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: END_BYTES - len(self._head)]
        self._tail = (self._tail + data)[-END_BYTES:]
        if self.size <= self._most:
            self._kept.write(data)
        else:
            self.close()

    def finish(self) -> dict[str, Any]:
        """Returns the ASGI event. That of too large a message has `size`, and its ends as text."""
        if self.size > self._most:
            ends = (self._head + b"\n" + self._tail).decode(errors="ignore")
            return {"type": "websocket.receive", "text": ends, "size": self.size}
        with self._kept:
            self._kept.seek(0)
            data = self._kept.read()
        content = {"bytes": data} if self._is_binary else {"text": data.decode()}
        return {"type": "websocket.receive", **content}

    def close(self) -> None:
        self._kept.close()
