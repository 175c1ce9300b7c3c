"""Asks the model to rewrite code, and turns its reply into a new version of the file."""
