"""Proposes an image and set-up from a project's manifests."""
