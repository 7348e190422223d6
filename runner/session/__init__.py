"""A session's log, and all that is derived from it."""
