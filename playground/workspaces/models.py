"""The models of a workspace, its files, and the files' originals as they were imported."""

import uuid

from django.db import models


class Workspace(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    owner = models.CharField(max_length=64, db_index=True)
    name = models.TextField()
    example = models.CharField(max_length=32, blank=True)  # the one that it was made from
    revision = models.IntegerField(default=0)  # counts every change, so a tab can ask cheaply
    runs_revision = models.IntegerField(db_default=0)  # counts its runs, and decisions on them
    updated = models.DateTimeField(auto_now=True)

    def contents(self) -> dict[str, bytes]:
        return {path: bytes(data) for path, data in self.files.values_list("path", "content")}


class File(models.Model):
    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="files", db_index=False)
    path = models.TextField()
    size = models.IntegerField()
    encoding = models.CharField(max_length=32, blank=True)  # empty if it can't be edited
    executable = models.BooleanField(default=False)
    version = models.IntegerField(default=1)  # a save names the one that it builds on
    content = models.BinaryField()  # last, so that SQLite reads the rest without passing over it

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["workspace", "path"], name="one_file_per_path"),
        )


class Original(models.Model):
    """A file as it was imported, which is what a patch applies to."""

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="originals")
    path = models.TextField()
    content = models.BinaryField()
