"""The models of API keys, invitations, guests and sign-ins. Secrets are stored only as hashes."""

import hashlib

from django.contrib.auth.models import User
from django.db import models

from playground import limits


def digest_of(secret: str) -> str:
    """Hashes a secret, unsalted and fast: these secrets are random, and too long to guess."""
    return hashlib.sha256(secret.encode()).hexdigest()


def owner_of(name: str) -> str:
    """Returns the `owner` stored on all that a user has, which is why a user can't be renamed."""
    if len(name) > limits.NAME_CHARACTERS:  # the admin allows longer ones
        name = f"{name[: limits.NAME_CHARACTERS - 12]}#{digest_of(name)[:12]}"
    return f"user-{name}"


class ApiKey(models.Model):
    """An API key acts as its user. A key without a user is an identity of its own."""

    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="keys")
    name = models.CharField(max_length=limits.NAME_CHARACTERS)
    digest = models.CharField(max_length=64, unique=True)
    staff = models.BooleanField(default=False)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["user", "name"], name="one_key_per_name"),
            models.UniqueConstraint(
                fields=["name"], condition=models.Q(user=None), name="one_userless_key_per_name"
            ),
        )

    def __str__(self) -> str:
        return str(self.name)


class Invitation(models.Model):
    inviter = models.ForeignKey(User, models.CASCADE, related_name="invitations")
    note = models.CharField(max_length=limits.NAME_CHARACTERS)  # whom it is for
    digest = models.CharField(max_length=64, unique=True)
    expires = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.note)


class Guest(models.Model):
    """A guest who has visited lately."""

    owner = models.CharField(max_length=64, primary_key=True)
    expires = models.DateTimeField()
    signed_in = models.DateTimeField(null=True)  # when they last handed what they had to a user


class SignInAttempt(models.Model):
    """A sign-in that failed, or is being checked."""

    name = models.CharField(max_length=64, db_index=True)  # hashed: people type passwords there
    address = models.CharField(max_length=64, db_index=True)
    made = models.DateTimeField()
