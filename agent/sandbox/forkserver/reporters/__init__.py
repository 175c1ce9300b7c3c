"""Holds the reporters that other test runners load, to write each result to $HOTLOOP_REPORT."""
