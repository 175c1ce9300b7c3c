"""Brings the database up to date, for the commands that use it."""

from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.conf import settings
from django.core.management import call_command
from django.db import Error, connection, connections
from django.db.migrations.loader import MigrationLoader

from playground.config import Config
from playground.errors import SetupError

MIGRATION_LOCK = int.from_bytes(b"hotloop")


def prepare_database(config: Config) -> None:
    """Sets Django up on the data folder, and migrates. Models can be imported after this."""
    config.export()
    config.folder.create()
    try:
        if not config.database_url:
            config.folder.database.touch(mode=0o600)
        django.setup()
        with _alone():
            _refuse_a_newer_format()
            call_command("migrate", verbosity=0, interactive=False)
            _share_secret_key(config)
    except (Error, OSError) as error:
        raise _unusable(config, error) from error
    connections.close_all()


def check_database(config: Config) -> None:
    """Raises what would keep `prepare_database` from reaching PostgreSQL, and changes nothing."""
    import psycopg

    from playground.databases import describe_database

    options = describe_database(config)["OPTIONS"]
    try:
        psycopg.connect(
            config.database_url or "", connect_timeout=options["connect_timeout"]
        ).close()
    except psycopg.Error as error:
        raise _unusable(config, error) from error


@contextmanager
def _alone() -> Iterator[None]:
    """Machines that start together take turns, on a connection whose end frees the lock."""
    if connection.vendor != "postgresql":
        yield
        return
    # Not from the pool, which would wait in silence where this says what is wrong.
    with connection.wrap_database_errors:
        holder = connection.Database.connect(**connection.get_connection_params(), autocommit=True)
    with holder:
        holder.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
        yield


def _refuse_a_newer_format() -> None:
    loader = MigrationLoader(connection)
    if unknown := set(loader.applied_migrations) - set(loader.disk_migrations):
        raise SetupError(
            f"A newer Hotloop has upgraded this database ({'.'.join(min(unknown))}). "
            "Install that version here too, or restore a back-up."
        )


def _share_secret_key(config: Config) -> None:
    """The first machine's key goes into the database, and the others copy it from there."""
    from playground.installation.models import Installation

    shared, _ = Installation.objects.get_or_create(
        id=1, defaults={"secret_key": settings.SECRET_KEY}
    )
    if shared.secret_key != settings.SECRET_KEY:
        config.folder.keep_secret_key(shared.secret_key)
        settings.SECRET_KEY = shared.secret_key


def _unusable(config: Config, error: Exception) -> SetupError:
    cause = str(error).partition("\n")[0]
    if config.database_url:
        return SetupError(
            f"Can't use the PostgreSQL that DATABASE_URL names ({cause}). "
            "Start it and create the database, or unset DATABASE_URL to use SQLite."
        )
    return SetupError(
        f"Can't use the database {config.folder.database} ({cause}). "
        "Restore it from a back-up, or choose another --data-dir."
    )
