"""Stored sessions: listing, exporting and removing them, and freeing what they held."""
