"""The Celery app, for work that outlives a socket. It runs the tasks of each app's tasks.py."""

import os
from typing import Any
from urllib.parse import quote

from celery import Celery
from django.conf import settings
from redis.connection import SSLConnection, parse_url

from playground import limits


def celery_settings(redis_url: str) -> dict[str, Any]:
    """Returns settings under which Celery shares that Redis with any other program."""
    return {
        **_broker(redis_url),
        "task_default_queue": "hotloop:runs",
        "broker_transport_options": {
            "global_keyprefix": "hotloop:celery:",
            # The sweep sends a lost task again. Celery's own way needs Redis 6.2.
            "ack_emulation": False,
        },
        "worker_enable_remote_control": False,
        "broker_connection_max_retries": None,
        "worker_concurrency": limits.RUNS_AT_ONCE,
        "worker_prefetch_multiplier": 1,
    }


def _broker(redis_url: str) -> dict[str, Any]:
    """Spells the URL as Celery does, which would ignore `?db=`, and trust any certificate."""
    parts = parse_url(redis_url)
    user, password = (quote(parts.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", parts.get("db", 0)
    if path := parts.get("path"):
        return {"broker_url": f"redis+socket://{login}{quote(path)}?virtual_host={database}"}
    host = parts.get("host", "localhost")
    address = f"{f'[{host}]' if ':' in host else host}:{parts.get('port', 6379)}"
    given = {name: value for name, value in parts.items() if name.startswith("ssl_")}
    is_tls = parts.get("connection_class") is SSLConnection
    return {
        "broker_url": f"redis://{login}{address}/{database}",
        "broker_use_ssl": is_tls and {"ssl_cert_reqs": "required", **given},
    }


# Celery lets these override an app's settings, and they can only be another project's.
for _name in [name for name in os.environ if name.startswith("CELERY_")]:
    del os.environ[_name]
os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks would load every view into the worker
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "playground.settings")

app = Celery("hotloop")
app.add_defaults(lambda: celery_settings(settings.HOTLOOP.redis_url))
app.autodiscover_tasks()
