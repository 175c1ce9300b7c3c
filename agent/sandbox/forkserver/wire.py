"""Carries messages between the host and the fork server: a length, open files, then JSON."""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Sequence
from typing import Any

HEADER = struct.Struct("!Q")
MAX_DESCRIPTORS = 3


def send(channel: socket.socket, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    socket.send_fds(channel, [HEADER.pack(len(body))], descriptors)
    channel.sendall(body)


def receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Returns the next message and its open files, or raises EOFError if the peer has gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, HEADER.size, MAX_DESCRIPTORS)
    if len(header) < HEADER.size:
        raise EOFError
    (size,) = HEADER.unpack(header)
    body = bytearray()
    while len(body) < size:
        piece = channel.recv(size - len(body))
        if not piece:
            raise EOFError
        body += piece
    return json.loads(body), descriptors
