"""Searches for a change that makes failing tests pass, by making and testing many cheap tries."""
