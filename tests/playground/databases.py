"""The database behind a data folder: its SQLite file, or a database in a real PostgreSQL.

`HOTLOOP_TEST_DATABASE=postgresql` puts every test on PostgreSQL.
"""

import atexit
import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from psycopg.rows import dict_row

from playground.data_folder import DataFolder

ON_POSTGRESQL = os.environ.get("HOTLOOP_TEST_DATABASE") == "postgresql"
NOBODY = 65534
sqlite_only = pytest.mark.skipif(ON_POSTGRESQL, reason="It is about SQLite's file")


class PostgreSQL:
    """A server on a unix socket in a folder of its own."""

    def __init__(self):
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not (initdb := shutil.which("initdb") or next(reversed(debians), None)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL isn't installed")
        self.programs = Path(initdb).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="hotloop-postgresql-"))
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:  # which it refuses to run as
            os.chown(self._folder, NOBODY, NOBODY)
            self._options |= {"user": NOBODY, "group": NOBODY}
        flags = ("-D", "data", "-U", "hotloop", "-A", "trust", "-E", "UTF8", "--no-sync")
        subprocess.run([initdb, *flags], check=True, **self._options)
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        atexit.register(self.stop)
        self.start()

    def start(self):
        flags = ("-D", "data", "-h", "", "-k", self._folder, "-F", "-N", "300")
        command = [self.programs / "postgres", *flags]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
                return
            time.sleep(0.05)
        raise RuntimeError("PostgreSQL did not start")

    def stop(self):
        """As a crash would: it must recover from its log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def database(self, subject):
        """The URL of a database, the same one for the same subject."""
        name = "t" + hashlib.sha256(str(subject).encode()).hexdigest()[:16]
        server = psycopg.connect(self._url("postgres"), autocommit=True)
        with server, suppress(psycopg.errors.DuplicateDatabase):
            server.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://hotloop@{quote(str(self._folder), safe='')}/{name}"


postgresql = cache(PostgreSQL)


def database_environment(data):
    """What a process needs, beside `--data-dir`, to reach that folder's database."""
    return {"DATABASE_URL": postgresql().database(Path(data).absolute()) if ON_POSTGRESQL else ""}


def query(data, sql, *values, url=None):
    """Rows as dicts, from SQL with ? for each value."""
    if url := url or database_environment(data)["DATABASE_URL"]:
        with psycopg.connect(url, row_factory=dict_row) as database:
            cursor = database.execute(sql.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(DataFolder(data).database, timeout=60)) as database, database:
        database.row_factory = sqlite3.Row
        return list(map(dict, database.execute(sql, values)))
