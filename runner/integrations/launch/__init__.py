"""Starts the user's own agent on the host, with a session's tools in place of its own."""
