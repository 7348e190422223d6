"""What one invocation has used and done, derived from the log."""

from agent_box.runner.model.types import Usage
from agent_box.runner.session import events as ev
from agent_box.runner.session.history import History


class Tally:
    def __init__(self, history: History) -> None:
        self._history = history
        self.budget_tokens = 0  # with our own guess for each reply that came without a count
        self.steps = 0
        self.tokens = ev.Tokens()
        self.cost_usd: float | None = None
        self.text = ""
        self.end = ev.TurnFinished("completed")
        self.denials: list[ev.Denial] = []
        self.blocked_on: ev.Decided | None = None  # this turn's first call that nobody was there to approve
        self.applied: set[str] = set()

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.TurnStarted():
                self.blocked_on = None
            case ev.TurnFinished():
                self.end = event
            case ev.StepStarted():
                self.steps += 1
            case ev.ModelReplied():
                self.text = event.message.text
                self._count(event.usage)
                self.budget_tokens += 0 if event.usage.input_tokens else self._history.guessed_tokens
            case ev.StepFailed() | ev.Compacted():
                self._count(event.usage)
            case ev.Decided() if not event.allowed:
                self.denials.append(ev.Denial(event.tool, event.target, event.reason))
                if (
                    event.answer == "unavailable" and event.tool != "net"
                ):  # programs try many hosts that they can do without
                    self.blocked_on = self.blocked_on or event
            case ev.Applied():
                self.applied.update(change.path for change in event.changes)

    def _count(self, usage: Usage) -> None:
        self.tokens = ev.Tokens(
            self.tokens.input_tokens + usage.input_tokens,
            self.tokens.cached_input_tokens + usage.cached_input_tokens,
            self.tokens.output_tokens + usage.output_tokens,
        )
        self.budget_tokens += usage.input_tokens + usage.output_tokens
        if usage.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + usage.cost_usd
