"""What one invocation has used and done, derived from the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import Usage
from agent_box.runner.workspace.tree import Entry

_STOPPED = 124  # as from timeout(1)


@dataclass(frozen=True)
class Totals:
    """The steps, tokens, cost, refusals and deliveries since a session was opened."""

    steps: int = 0  # with those of subagents, like the tokens and the cost
    replies: int = 0  # of the session's own agent
    text: str = ""  # of the last of them
    tokens: ev.Tokens = field(default_factory=ev.Tokens)
    budget_tokens: int = 0  # with our own guess for each reply that came without a count
    cost_usd: float | None = None
    refusals: tuple[ev.Decided, ...] = ()
    set_up: bool = False  # whether set-up has finished
    check: int | None = None  # the last check's exit code
    branched: ev.Branched | None = None
    applied: frozenset[str] = frozenset()
    originals: Mapping[str, Entry | None] = field(default_factory=dict)  # each applied path, before its first apply

    def after(self, event: ev.Event, guessed_tokens: int = 0) -> "Totals":
        """Returns the totals one event later. `guessed_tokens` stands in if a reply has no count of its request."""
        match event:
            case ev.StepStarted():
                return replace(self, steps=self.steps + 1)
            case ev.ModelReplied():
                counted = self._counting(event.usage, 0 if event.usage.input_tokens else guessed_tokens)
                return counted if event.agent else replace(counted, replies=self.replies + 1, text=event.message.text)
            case ev.StepFailed() | ev.Compacted():
                return self._counting(event.usage, 0)
            case ev.Decided() if not event.allowed:
                return replace(self, refusals=(*self.refusals, event))
            case ev.SetUpFinished():
                return replace(self, set_up=True)
            case ev.CommandFinished(who="check"):
                return replace(self, check=_STOPPED if event.exit_code is None else event.exit_code)
            case ev.Branched():
                return replace(self, branched=event)
            case ev.Undone():
                restored = {change.path for change in event.shared if change.after == self.originals.get(change.path)}
                return replace(self, applied=self.applied - restored)
            case ev.Applied():
                before = {change.path: change.before for change in event.changes}
                return replace(self, applied=self.applied.union(before), originals={**before, **self.originals})
        return self

    def _counting(self, usage: Usage, guessed_tokens: int) -> "Totals":
        tokens = ev.Tokens(
            input_tokens=self.tokens.input_tokens + usage.input_tokens,
            cached_input_tokens=self.tokens.cached_input_tokens + usage.cached_input_tokens,
            output_tokens=self.tokens.output_tokens + usage.output_tokens,
        )
        return replace(
            self,
            tokens=tokens,
            budget_tokens=self.budget_tokens + usage.input_tokens + usage.output_tokens + guessed_tokens,
            cost_usd=self.cost_usd if usage.cost_usd is None else (self.cost_usd or 0) + usage.cost_usd,
        )
