"""The `hotloop` command and its subcommands. `cli.py` is the entry point."""
