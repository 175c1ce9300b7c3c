"""Reads and changes source code mechanically, without a model and without running the code."""
