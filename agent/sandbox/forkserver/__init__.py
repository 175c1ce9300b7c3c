"""The fork server runs on the project's Python, 3.9 or newer, and imports nothing of Hotloop.

It starts at main.py, and "the host" is the Hotloop process that started it. Imports within this
folder are relative, because there the package has another name.
"""
