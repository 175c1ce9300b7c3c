"""Brings the database up to date, for the commands that use it."""

import django
from django.core.management import call_command
from django.db import DatabaseError, connections

from playground.config import Config
from playground.errors import SetupError


def prepare_database(config: Config) -> None:
    """Sets Django up on the data folder, and migrates. Models can be imported after this."""
    config.export()
    config.folder.create()
    database = config.folder.database
    try:
        database.touch(mode=0o600)
        django.setup()
        call_command("migrate", verbosity=0, interactive=False)
    except (DatabaseError, OSError) as error:
        raise SetupError(
            f"Can't use the database {database} ({error}). "
            "Restore it from a back-up, or choose another --data-dir."
        ) from error
    connections.close_all()
