"""What the candidates of a race have in common: the budget, the user's attention and the caller's model."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from agent_box.runner.agent.budget import SharedBudget
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.enforcement.approver import Answer, Approver, Question
from agent_box.runner.model.types import Chunk, Model, ModelInfo, Request


def race_budget(loaded: LoadedPolicy) -> SharedBudget:
    """Returns the limits of the flags and the policy, for all candidates together. Default steps are each one's own."""
    limits = loaded.policy.limits
    steps = limits.steps if any("steps" in layer.limits for layer in loaded.layers) else None
    return SharedBudget(tokens=limits.tokens, cost_usd=limits.cost_usd, seconds=limits.seconds, steps=steps)


class Questions:
    """Puts the candidates' questions one at a time. An "always" also answers for the others, as for later sessions."""

    def __init__(self) -> None:
        self._asking = asyncio.Lock()
        self._saved: set[str] = set()

    async def put(self, question: Question, approver: Approver) -> Answer | None:
        """Returns the answer, once the questions before it have had theirs."""
        async with self._asking:
            if question.always and self._saved.issuperset(question.always):
                return Answer(True, always=True)
            answer = await approver.approve(question)
            if answer and answer.allowed and answer.always:
                self._saved.update(question.always)
            return answer


@dataclass(frozen=True)
class CandidatesApprover:
    """An approver whose questions wait their turn, and name the candidate in their reason."""

    number: int
    approver: Approver
    questions: Questions

    async def approve(self, question: Question) -> Answer | None:
        named = replace(question, reason=f"{question.reason}, in candidate {self.number}")
        return await self.questions.put(named, self.approver)


@dataclass(frozen=True)
class Borrowed:
    """A caller's model that stays open when a session closes, since other sessions use it too."""

    model: Model

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        return self.model.stream(request)

    async def aclose(self) -> None:
        """Leaves it to the race."""
