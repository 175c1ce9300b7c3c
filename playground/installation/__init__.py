"""The app for what spans the others: the secret key, upkeep, and all that a user owns."""
