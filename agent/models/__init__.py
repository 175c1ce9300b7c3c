"""The models that a run can ask: Hotloop's own workers, and any OpenAI-compatible server."""
