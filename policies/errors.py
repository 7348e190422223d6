"""The error for a policy, or another YAML file of ours, that can't be used."""

from collections.abc import Iterable

_MOST_SHOWN = 50


class PolicyError(Exception):
    """A policy or config file can't be used: exit 2.

    The message names the place as `file:line` where there is one, then the cause and the fix.
    """


class Mistakes(PolicyError):
    """Several errors as one, with a line for each."""

    def __init__(self, errors: Iterable[PolicyError]) -> None:
        singles = [each for error in errors for each in (error.errors if isinstance(error, Mistakes) else [error])]
        self.errors: list[PolicyError] = list({str(each): each for each in singles}.values())
        lines = [str(each) for each in self.errors[:_MOST_SHOWN]]
        if more := len(self.errors) - len(lines):
            lines.append(f"And {more:,} more.")
        super().__init__("\n".join(lines))
