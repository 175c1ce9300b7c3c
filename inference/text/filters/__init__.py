"""The filters that tidy a completion and decide where it ends. Start at `pipeline.py`."""
