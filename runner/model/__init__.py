"""Talks to every model provider through one interface, `types.Model`."""
