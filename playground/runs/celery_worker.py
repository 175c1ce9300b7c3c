"""`python -m playground.runs.celery_worker` works on runs.

Celery's own command would take its flags from variables that another project has left set.
"""

import sys

from playground.celery import app

if __name__ == "__main__":
    worker = app.Worker(
        pool_cls="threads",
        loglevel="INFO",
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    sys.exit(worker.exitcode)
