"""A session's container: its image, its set-up, and files that follow the log."""
