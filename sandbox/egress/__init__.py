"""The sandbox's only way out: an HTTP proxy whose every connection is judged on the host."""
