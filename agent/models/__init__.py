"""Talks to the models that a run can use: Hotloop's workers, or any OpenAI-compatible server."""
