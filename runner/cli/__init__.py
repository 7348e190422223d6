"""The `agent-box` command: its flags, the conversation, and all printing."""
