"""Renders a session's events: on a terminal, as plain lines, as JSON and as an HTML report."""
