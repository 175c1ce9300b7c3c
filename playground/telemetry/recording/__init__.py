"""Watches requests and runs, and stores a record of each."""
