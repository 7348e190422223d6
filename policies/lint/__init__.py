"""Finds rules that do not do what they seem to, and words the fix."""
