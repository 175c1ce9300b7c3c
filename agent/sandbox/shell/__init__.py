"""Finds what a project's tests have in the user's shell, and describes it as `Surroundings`.

Nothing here runs the project's code, or a program that the project names.
"""
