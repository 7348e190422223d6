"""What the candidates of a race have in common: the budget, the user's attention and the caller's model."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from agent_box.runner.agent.budget import SharedBudget
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.enforcement.approver import Answer, Approver, Question
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import Chunk, Model, ModelInfo, Request
from agent_box.runner.util.text import plural


class RaceBudget(SharedBudget):
    """The limits of the flags and the policy, for all candidates together. Only the default for steps is each one's."""

    def __init__(self, loaded: LoadedPolicy) -> None:
        limits = loaded.policy.limits
        super().__init__(tokens=limits.tokens, cost_usd=limits.cost_usd, seconds=limits.seconds)
        self._max_steps = limits.steps if any("steps" in layer.limits for layer in loaded.layers) else None

    def count_guess(self, tokens: int) -> None:
        """Counts a session's own guess at a request whose reply came without a count."""
        self._totals = replace(self._totals, budget_tokens=self._totals.budget_tokens + tokens)

    def spent(self) -> ev.TurnFinished | None:
        if self._max_steps and self.totals.steps >= self._max_steps:
            steps = plural(self._max_steps, "step")
            return ev.TurnFinished("limit", f"The limit of {steps} was reached; raise it with --max-steps.")
        return super().spent()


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
