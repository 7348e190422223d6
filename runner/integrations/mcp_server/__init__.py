"""Serves a session's tools to another agent, over the Model Context Protocol."""
