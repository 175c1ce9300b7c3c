"""Prints where an interpreter keeps things. Even an old Python can run it, to be refused."""

import json
import site
import sys
import sysconfig

if __name__ == "__main__":
    here = sys.path.pop(0)
    facts = {"executable": sys.executable, "version": sys.version_info[:2]}  # type: dict[str, object]
    if tuple(sys.version_info) >= (3, 9):
        import importlib.util
        import runpy
        from pathlib import Path

        tables = runpy.run_path(here + "/editable.py")["redirection_tables"]()
        inner = getattr(importlib.util.find_spec("_pytest"), "origin", None)
        user_site = [site.USER_SITE] if site.USER_SITE in sys.path else []
        facts.update(
            prefixes=[sys.prefix, sys.base_prefix, sys.base_exec_prefix],
            libraries=[sysconfig.get_path("stdlib")] + site.getsitepackages() + user_site,  # noqa: RUF005
            path=[entry for entry in sys.path if entry.startswith("/")],
            editable=[path for table in tables for path in table.values()],
            user_base=site.USER_BASE if user_site else None,
            has_pytest=inner is not None and Path(inner).with_name("stash.py").exists(),  # from 7.0
        )
    print("\n" + json.dumps(facts))
