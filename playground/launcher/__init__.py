"""The `hotloop` command: it starts, watches and stops the other processes."""
