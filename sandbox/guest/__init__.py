"""Runs inside the container: standard library only, Python 3.8 or later."""
