"""Ways to drive a session: task files, batches, best of N, replays, slash commands and the blocking calls."""
