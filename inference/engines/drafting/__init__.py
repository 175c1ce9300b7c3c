"""Guesses at the next tokens, which a pass checks all at once. docs/drafts.md has the method."""
