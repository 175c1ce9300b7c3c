"""Checks a change by its tests and its syntax, and decides how a run may end."""
