"""Many sessions from one file, a few at a time."""
