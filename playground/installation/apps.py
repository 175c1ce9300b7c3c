"""Connects the signal handlers for a user's signing in and deletion, from whichever page."""

from django.apps import AppConfig
from django.contrib.auth.signals import user_logged_in
from django.db.models.signals import post_delete


class InstallationConfig(AppConfig):
    name = "playground.installation"

    def ready(self) -> None:
        from playground.installation import ownership

        user_logged_in.connect(ownership.adopt)
        post_delete.connect(ownership.delete_user_data, sender="auth.User")
