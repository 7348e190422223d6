"""The approver seam: whoever answers when the policy says to ask."""

from dataclasses import KW_ONLY, dataclass
from typing import Protocol

from agent_box.policies.decision import Grant


@dataclass(frozen=True)
class Question:
    """Asks whether a call, a change to files or a connection may go ahead."""

    tool: str
    target: str  # the whole command, the path or the host
    reason: str = ""
    diff: str | None = None
    done: bool = False  # whether a command has made this change already, so that a no rolls it back
    always: tuple[str, ...] = ()  # the rules that an "always" would save; none if it is not on offer
    _: KW_ONLY
    call_id: str | None = None  # as in the call's events; None if a background process raised it between calls
    agent: str | None = None  # the subagent's id; None for the session's own agent
    session: Grant | None = None  # what a yes for the session would allow; None if it is not on offer


@dataclass(frozen=True)
class Answer:
    """A yes or a no. With `always`, a yes also saves the question's rules; with `session`, it grants that."""

    allowed: bool
    reason: str = ""  # for the model, after a no
    always: bool = False
    session: bool = False


@dataclass(frozen=True)
class Unanswered(Answer):
    """No answer, as None is, from an approver that has more to say than that there is no terminal.

    Its `reason` goes on from "it needs approval, and".
    """

    allowed: bool = False


class Approver(Protocol):
    """Answers the policy's questions, one at a time."""

    async def approve(self, question: Question) -> Answer | None:
        """Returns the answer, or None if nobody is there to give one."""
