"""Ways to drive a session: task files, batches, replays and the blocking calls."""
