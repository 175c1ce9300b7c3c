"""Decides which of the shell's variables pass into the sandbox without being asked for."""

import os
import re
from collections.abc import Collection

# Each of these configures a test runner, a language or the locale. None is meant for a secret.
PASSED = frozenset(
    {
        *("CI", "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES"),
        *("LC_MONETARY", "LC_NUMERIC", "LC_TIME", "SOURCE_DATE_EPOCH", "TZ"),
        *("PYTEST_ADDOPTS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS", "PYTEST_TIMEOUT"),
        *("DJANGO_CONFIGURATION", "DJANGO_SETTINGS_MODULE", "DJANGO_TEST_PROCESSES"),
        *("HYPOTHESIS_PROFILE", "MPLBACKEND", "PYTHONDEVMODE", "PYTHONHASHSEED"),
        *("PYTHONIOENCODING", "PYTHONOPTIMIZE", "PYTHONPATH", "PYTHONUTF8", "PYTHONWARNINGS"),
        *("BABEL_ENV", "MOCHA_OPTIONS", "NODE_ENV", "NODE_NO_WARNINGS", "NODE_OPTIONS"),
        *("NODE_PATH", "TS_NODE_PROJECT", "TS_NODE_TRANSPILE_ONLY"),
        *("CGO_CFLAGS", "CGO_ENABLED", "CGO_LDFLAGS", "GO111MODULE", "GODEBUG", "GOEXPERIMENT"),
        *("GOFLAGS", "GOMAXPROCS", "GOTOOLCHAIN"),
        *("CARGO_BUILD_JOBS", "CARGO_INCREMENTAL", "RUSTDOCFLAGS", "RUSTFLAGS", "RUSTUP_TOOLCHAIN"),
        *("RUST_BACKTRACE", "RUST_LOG", "RUST_MIN_STACK", "RUST_TEST_THREADS"),
        *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS"),
    }
)
# Every run has its own value of these.
RESERVED_VARIABLES = frozenset({"HOME", "PATH", "PWD", "TMPDIR", "USER", "HOTLOOP_REPORT"})
# These describe the terminal, the session or a toolchain. No test fails for want of them.
_AMBIENT = re.compile(
    r"_|(OLD)?PWD|SHELL|SHLVL|(COLOR)?TERM(_\w+)?|COLUMNS|LINES|(NO|FORCE)_COLOR|LOGNAME|HOSTNAME"
    r"|EDITOR|VISUAL|PAGER|VIRTUAL_ENV|(XDG|CONDA|PYTEST|PYTHON|LC|HOTLOOP)\w*"
    r"|GO(ROOT|PATH|PROXY|CACHE|MODCACHE)|(CARGO|RUSTUP|npm)_\w+"
)
_CREDENTIAL = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|(token|secret|passw(or)?d|api[-_]?key)\w*(=|\s+)\S", re.IGNORECASE
)


def runner_variables(paths: Collection[str]) -> dict[str, str]:
    """Returns the shell's variables that configure tests, but for any that holds a credential.

    Django's settings pass only if they are among the project's `paths`. They may be Hotloop's own.
    """
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in PASSED and not _has_credential(value)
    }
    if module := variables.get("DJANGO_SETTINGS_MODULE", "").replace(".", "/"):
        files = (f"/{module}.py", f"/{module}/__init__.py")
        if not any(f"/{path}".endswith(files) for path in paths):
            del variables["DJANGO_SETTINGS_MODULE"]
    return variables


def shell_variables() -> frozenset[str]:
    """Returns the names of the shell's variables that a test could miss."""
    return frozenset(name for name in os.environ if not _AMBIENT.fullmatch(name))


def _has_credential(value: str) -> bool:
    """Returns whether a value has a secret in a URL, an option or a setting, unlike `-k token`."""
    return any(
        match[0].startswith("://") or "=" in match[0] or _is_option(value[: match.start()])
        for match in _CREDENTIAL.finditer(value)
    )


def _is_option(before: str) -> bool:
    return before.rpartition(" ")[2].startswith("--")
