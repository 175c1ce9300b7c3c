"""API keys. Only a hash of each is stored, so the database can't give one away."""

from django.db import models

from playground import limits


class ApiKey(models.Model):
    name = models.CharField(max_length=limits.KEY_NAME_CHARACTERS, unique=True)
    digest = models.CharField(max_length=64, unique=True)
    staff = models.BooleanField(default=False)
    created = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return str(self.name)

    @property
    def owner(self) -> str:
        """By name, so that a key's replacement takes over its runs and workspaces."""
        return f"key-{self.name}"
