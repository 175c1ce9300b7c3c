"""Turns the stored records into figures, and says what got slower and why."""
