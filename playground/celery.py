"""The Celery app, for work that outlives a socket. It runs the tasks of each app's tasks.py."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "playground.settings")

app = Celery("hotloop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
