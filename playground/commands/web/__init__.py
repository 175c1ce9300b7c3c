"""The web server: Daphne with bounded queues. Stock Daphne has no limit in either direction."""

from playground.garbage import collect_rarely

collect_rarely()

import daphne.server  # noqa: E402, F401 (first, because it installs Twisted's asyncio reactor)

# isort: split
import playground.asgi  # noqa: E402, F401 (which sets Django up)
