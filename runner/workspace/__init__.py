"""Checkpoints, merges, and the way in and out of the working tree. Needs no engine."""
