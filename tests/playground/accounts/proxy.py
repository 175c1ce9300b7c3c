"""A proxy that ends TLS on this machine, with a certificate of its own making."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def _tls(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=tests")
    now = datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "tls.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        + draft.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.pem")
    return context


async def _copy(source, target):
    with suppress(OSError):
        while data := await source.read(65536):
            target.write(data)
            await target.drain()
    target.close()


@contextmanager
def https_proxy(listener, address, folder):
    async def forward(from_client, to_client):
        with suppress(asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(*address.split(":"))
            await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))

    async def serve():
        server = await asyncio.start_server(forward, sock=listener, ssl=_tls(folder))
        await asyncio.to_thread(over.wait)
        server.close()

    over = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
