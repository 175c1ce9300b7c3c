"""Checkpoints, prompts, engines, the worker and its client. Importing this package loads no torch."""
