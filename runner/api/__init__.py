"""`Session` and `Sandbox`, the doors through which front ends and workflows reach everything below."""
