"""Trains one tiny model three ways, to show what delaying the lanes costs."""
