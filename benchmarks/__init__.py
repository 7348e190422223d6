"""Measures agent-box beside mini-swe-agent and the bare floor. docs/performance.md has the method."""
