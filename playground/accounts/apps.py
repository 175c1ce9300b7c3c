"""Connects what must happen whichever page signs a user in, or deletes one."""

from django.apps import AppConfig
from django.contrib.auth.signals import user_logged_in
from django.db.models.signals import post_delete


class AccountsConfig(AppConfig):
    name = "playground.accounts"

    def ready(self) -> None:
        from playground.accounts import expiry, guests

        user_logged_in.connect(guests.adopt)
        post_delete.connect(expiry.forget_user, sender="auth.User")
