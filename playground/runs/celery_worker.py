"""`python -m playground.runs.celery_worker` works on runs.

Celery's own command would take its flags from variables that another project has left set.
"""

import sys

from playground.garbage import collect_as_usual, collect_rarely

if __name__ == "__main__":
    collect_rarely()
    from playground.celery import app

    worker = app.Worker(
        pool_cls="threads",
        loglevel="INFO",
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    collect_as_usual()
    worker.start()
    sys.exit(worker.exitcode)
