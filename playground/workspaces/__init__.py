"""The app for workspaces: a visitor's files, their import and export, and running them."""
