"""Filters for the dashboard's templates."""
