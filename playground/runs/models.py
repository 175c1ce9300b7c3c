"""A run, the files that it was given, and every frame that it has sent."""

import json
import uuid
from typing import Any

from django.db import models


class State(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"


class Run(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    owner = models.CharField(max_length=64, db_index=True)
    workspace = models.ForeignKey(
        "workspaces.Workspace", models.SET_NULL, null=True, related_name="runs"
    )
    task = models.TextField(blank=True)
    test_seconds = models.IntegerField(null=True)  # null for the agent's default
    test_command = models.TextField(blank=True, db_default="")
    edit_tests = models.BooleanField(db_default=False)
    may_delete = models.BooleanField(db_default=False)
    outside_model = models.BooleanField(db_default=False)  # whether its starter may use the owner's
    continues = models.UUIDField(null=True)  # no foreign key: the earlier run may be deleted first
    conversation = models.UUIDField(null=True)  # the first of the runs that it continues, if any
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED, db_index=True)
    outcome = models.CharField(max_length=32, blank=True)  # the ending's `status` or `code`
    evidence = models.CharField(max_length=32, blank=True, db_default="")  # the ending's
    size = models.BigIntegerField(default=0)  # the bytes of its files
    last_seq = models.IntegerField(default=-1)
    cancel_asked = models.BooleanField(default=False)
    moved = models.JSONField(db_default={})  # by each moved file's new path, its old one
    decisions = models.JSONField(default=dict)  # made in the page: see `changes.Decisions`
    # By the id of an earlier run that has been decided on since this one began, its decisions then.
    earlier_decisions = models.JSONField(db_default={})
    undone = models.BooleanField(db_default=False)  # whether its user went back to before it
    # Times are the database's own, so the clocks of several machines need not agree.
    created = models.DateTimeField()
    started = models.DateTimeField(null=True)
    ended = models.DateTimeField(null=True)
    alive_until = models.DateTimeField(null=True)  # its worker renews this, unless it has died

    def __str__(self) -> str:
        return self.id.hex

    @property
    def conversation_id(self) -> uuid.UUID:
        first: uuid.UUID = self.conversation or self.id
        return first

    def given_contents(self) -> dict[str, bytes]:
        return {path: bytes(data) for path, data in self.files.values_list("path", "content")}

    def given_files(self) -> dict[str, str | bytes]:
        """Returns the run's files as text, or as bytes where they are not UTF-8."""
        return {path: _text_if_utf8(data) for path, data in self.given_contents().items()}

    def ending(self) -> dict[str, Any]:
        """Returns the latest frame, which is `done` or `error` once the run has ended."""
        return dict(json.loads(self.frames.get(seq=self.last_seq).body))


def _text_if_utf8(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


class RunFile(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="files")
    path = models.TextField()
    content = models.BinaryField()


class RunFrame(models.Model):
    """A frame, stored as it was sent, so a replay needs no translation in any version."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="frames", db_index=False)
    seq = models.IntegerField()
    # A JSON object, without `id` and `seq`. As text, because PostgreSQL's jsonb refuses \u0000.
    body = models.TextField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["run", "seq"], name="one_frame_per_seq"),)
