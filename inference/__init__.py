"""Holds the checkpoints, prompts, engines, worker and client. This import loads no torch."""
