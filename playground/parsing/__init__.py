"""Reads JSON from clients within limits, for the APIs and the playground's own routes alike."""
