"""Bases: a repo's files, `.git` and set-up's products in volumes that sessions share, each under its own overlay."""
