"""Defines how weights and the KV cache are stored, with plain torch code for each format."""
