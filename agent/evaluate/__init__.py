"""Measures the agent on a file of tasks: `python -m agent.evaluate`."""
