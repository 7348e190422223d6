"""A session's events, the file that holds them, and the state that is derived from them."""
