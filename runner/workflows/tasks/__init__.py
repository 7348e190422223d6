"""Task files: steps of code and of the agent, in one session."""
