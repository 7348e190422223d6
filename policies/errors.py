"""The error for a policy, or another YAML file of ours, that can't be used."""


class PolicyError(Exception):
    """A policy or config file can't be used: exit 2.

    The message names the place as `file:line` where there is one, then the cause and the fix.
    """
