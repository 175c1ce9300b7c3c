"""The dashboard's pages, inside the Django admin."""
