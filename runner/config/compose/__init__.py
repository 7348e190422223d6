"""Compose files, read for the services that they describe."""
