"""The approver seam: whoever answers when the policy says to ask."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Question:
    tool: str
    target: str  # the whole command, or the path
    reason: str
    diff: str | None = None


@dataclass(frozen=True)
class Answer:
    allowed: bool
    reason: str = ""  # for the model, after a no


class Approver(Protocol):
    async def approve(self, question: Question) -> Answer: ...
