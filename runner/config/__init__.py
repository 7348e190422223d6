"""Finds and reads what governs a session: policies, the user's config, saved rules and trust."""
