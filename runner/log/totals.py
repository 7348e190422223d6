"""What one invocation has used and done, derived from the log."""

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import Usage
from agent_box.runner.workspace.tree import Entry

_STOPPED = 124  # as from timeout(1)


class Totals:
    def __init__(self) -> None:
        self.budget_tokens = 0  # with our own guess for each reply that came without a count
        self.steps = 0
        self.tokens = ev.Tokens()
        self.cost_usd: float | None = None
        self.text = ""
        self.end = ev.TurnFinished("completed")
        self.denials: list[ev.Denial] = []
        self.blocked_on: ev.Decided | None = None  # this turn's first call that nobody was there to approve
        self.check: int | None = None
        self.branched: ev.Branched | None = None
        self.applied: set[str] = set()
        self._before: dict[str, Entry | None] = {}  # of each applied path, when the invocation began

    def take(self, event: ev.Event, guessed_tokens: int) -> None:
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
                self.budget_tokens += 0 if event.usage.input_tokens else guessed_tokens
            case ev.StepFailed() | ev.Compacted():
                self._count(event.usage)
            case ev.Decided() if not event.allowed:
                self.denials.append(ev.Denial(event.tool, event.target, event.reason))
                if (
                    event.answer == "unavailable" and event.tool != "net"
                ):  # programs try many hosts that they can do without
                    self.blocked_on = self.blocked_on or event
            case ev.CommandFinished(who="check"):
                self.check = _STOPPED if event.exit_code is None else event.exit_code
            case ev.Branched():
                self.branched = event
            case ev.Undone():
                self.applied.difference_update(c.path for c in event.shared if c.after == self._before.get(c.path))
            case ev.Applied():
                self._before = {change.path: change.before for change in event.changes} | self._before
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
