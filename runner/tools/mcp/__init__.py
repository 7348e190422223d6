"""MCP servers that run in the sandbox. Nothing here is imported unless a policy names one."""
