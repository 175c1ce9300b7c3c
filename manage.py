#!/usr/bin/env python
"""The `hotloop` command, for a checkout: `python manage.py up`."""

from playground.commands.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
