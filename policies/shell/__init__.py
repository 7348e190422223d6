"""Decisions about command lines. `rules` is the way in."""
