"""What spans the other apps: the secret key, scheduled upkeep, and all that a user owns."""
