"""Reads the files that a run works on, diffs them, and writes a change back."""
