"""Daphne, with bounds: stock Daphne queues without limit in both directions."""

import daphne.server  # noqa: F401 (first, because it installs Twisted's asyncio reactor)

# isort: split
import playground.asgi  # noqa: F401 (which sets Django up)
