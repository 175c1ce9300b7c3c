"""Anthropic's routes: messages, and counting their tokens."""
