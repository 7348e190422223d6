"""Carries changes between the user's working tree and a session's checkpoints."""
