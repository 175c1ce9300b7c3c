"""Turns requests into token ids, and generated token ids back into text."""
