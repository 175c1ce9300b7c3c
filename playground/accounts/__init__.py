"""Authentication and access: users, guests, API keys, invitations and rate limits."""
