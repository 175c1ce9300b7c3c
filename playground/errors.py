"""The error for a machine or a setting that keeps Hotloop from running."""


class SetupError(Exception):
    """Says what is wrong and what to do about it. The command prints it without a traceback."""
