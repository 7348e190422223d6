"""agent-box as an agent for editors, by the Agent Client Protocol. It needs the `acp` extra."""
