"""One file that holds a session: its log, and all the content that the log names."""
