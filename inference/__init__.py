"""Checkpoints, prompts, engines, the worker and its client. This import loads no torch."""
