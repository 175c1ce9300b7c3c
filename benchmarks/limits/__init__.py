"""The benchmark of the stated limits. `__main__.py` says how to run it."""
