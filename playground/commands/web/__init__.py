"""The web server: Daphne with bounded queues. Stock Daphne has no limit in either direction."""

import daphne.server  # noqa: F401 (first, because it installs Twisted's asyncio reactor)

# isort: split
import playground.asgi  # noqa: F401 (which sets Django up)
