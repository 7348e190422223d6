"""Makes and updates the sandbox's `.git` from the user's repo: which history, which refs, and without which files."""
