"""The files that a run works on: reading them, their diff, and writing a change back."""
