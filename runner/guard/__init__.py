"""Holds a running session to its policy."""
