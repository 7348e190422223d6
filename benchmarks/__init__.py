"""Measures agent-box beside mini-swe-agent and the bare floor. docs/internals/performance.md has the method."""
