"""A visitor's files, and running them."""
