"""The real settings on a throw-away data folder, for the tests that load Django themselves."""

import atexit
import os
import shutil
import tempfile

_folder = tempfile.mkdtemp(prefix="hotloop-tests-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
os.environ["HOTLOOP_DATA_DIR"] = _folder
for _name in ("REDIS_URL", "HOTLOOP_PUBLIC_URL"):
    os.environ.pop(_name, None)

from tests.playground.databases import database_environment  # noqa: E402

os.environ.update(database_environment(_folder))

from playground.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # stacks have the slow one

del os.environ["DATABASE_URL"]  # each stack gets its own
