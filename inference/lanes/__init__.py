"""Runs one request across several devices. docs/lanes.md says when that pays."""
