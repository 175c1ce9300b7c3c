"""What judges a change: the tests, the syntax of each file, and how a run may end."""
