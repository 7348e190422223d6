"""Holds each call to the policy: decide, approve, run, and check its effects."""
