"""The code that runs on the target's interpreter: Python 3.9 or newer, and nothing of Hotloop.

It starts at main.py. Imports within this folder are relative, because there it has another name.
"""
