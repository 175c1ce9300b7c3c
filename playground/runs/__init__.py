"""The agent's runs: kept in the database, worked on by Celery, and followed from any socket."""
