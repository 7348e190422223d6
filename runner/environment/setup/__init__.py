"""A project's set-up commands, run once and cached."""
