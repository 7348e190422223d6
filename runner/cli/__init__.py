"""The `agent-box` command."""
