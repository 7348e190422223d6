"""The MCP servers that a policy names. Only `options` and `remote` are imported unless it names one."""
