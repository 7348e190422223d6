"""Keeps a container and its workspace in step with the log."""
