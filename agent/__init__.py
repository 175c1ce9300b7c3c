"""The home of the coding agent: its loop, its edits and its sandbox, in plain Python."""
