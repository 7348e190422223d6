"""The commands that put the sandbox under another agent."""
