"""Delivers a session's changes as a branch in the user's repo."""
