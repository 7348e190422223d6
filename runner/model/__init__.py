"""One door for every model provider."""
