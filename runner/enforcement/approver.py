"""The approver seam: whoever answers when the policy says to ask."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Question:
    tool: str
    target: str  # the whole command, the path or the host
    reason: str = ""
    diff: str | None = None
    done: bool = False  # whether a command has made this change already, so that a no rolls it back
    always: tuple[str, ...] = ()  # the rules that an "always" would save; none if it is not on offer


@dataclass(frozen=True)
class Answer:
    allowed: bool
    reason: str = ""  # for the model, after a no
    always: bool = False


class Approver(Protocol):
    async def approve(self, question: Question) -> Answer | None:
        """None if nobody is there to answer."""
