"""The `hotloop` command and its subcommands. `cli.py` reads the command line."""
