"""Doors for other programs, each a thin front end on `Session` or `Sandbox`."""
