"""Input that is far past a limit, made cheaply, and a socket that can leave a frame unfinished."""

import http.client
import re
import socket
import struct
from contextlib import closing, contextmanager

from tests.playground.stack import PATIENCE

ZIP_ENTRY = struct.Struct("<4s20xLH16x")  # of the directory: a signature, a size, a name's length


def zip_directory(names, size=0, stated=None):
    """A zip that is only a directory of these files. Its end says that there are `stated`."""
    entries = [ZIP_ENTRY.pack(b"PK\1\2", size, len(name)) + name.encode() for name in names]
    directory, count = b"".join(entries), len(entries) if stated is None else stated
    return b"".join(
        [
            directory,
            struct.pack("<4sQ12x4Q", b"PK\6\6", 44, count, count, len(directory), 0),
            struct.pack("<4s4xQL", b"PK\6\7", len(directory), 1),
            struct.pack("<4s4x2H2L2x", b"PK\5\6", 0xFFFF, 0xFFFF, 0xFFFFFFFF, 0xFFFFFFFF),
        ]
    )


def handshake(address, headers):
    lines = [
        f"GET /ws/v1/ HTTP/1.1\r\nHost: {address}\r\nUpgrade: websocket\r\nConnection: Upgrade",
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def frame_header(length):
    """That of a text frame, whose mask leaves the bytes as they are."""
    if length < 126:
        return struct.pack(">BB4x", 0x81, 0x80 | length)
    return struct.pack(
        ">BBH4x" if length < 1 << 16 else ">BBQ4x", 0x81, 0xFE + (length > 0xFFFF), length
    )


def http_connection(server, timeout=PATIENCE):
    return closing(http.client.HTTPConnection(server.address, timeout=timeout))


def next_text(connection):
    """What comes next on a raw websocket, past any pings. Nothing, if it has closed."""
    data = b""
    while not (found := re.search(rb'{"type".*}', data)):
        if not (piece := connection.recv(1 << 16)):
            return ""
        data += piece
    return found[0].decode(errors="replace")


@contextmanager
def raw_connection(server, timeout=PATIENCE):
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), timeout) as connection:
        yield connection


@contextmanager
def raw_websocket(server, headers, timeout=PATIENCE):
    with raw_connection(server, timeout) as connection:
        connection.sendall(handshake(server.address, headers))
        assert b" 101 " in connection.recv(4096)
        yield connection
