"""Starts, watches and stops the child processes of a command: Redis, the server and workers."""
