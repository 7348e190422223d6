"""MCP servers that run in the sandbox. Only `options` is imported unless a policy names one."""
