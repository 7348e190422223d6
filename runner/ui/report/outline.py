"""Picks the turns and items that a report shows, and sums them up."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored
from agent_box.runner.log.turns import Group, Item, LoggedTurn, StepOutcome, group_turns
from agent_box.runner.model.types import Usage

PARTLY_FAILED = "partly-failed"
# The gravest first.
MARKS = ("denied", "failed", PARTLY_FAILED, "retried", "compacted", "changed", "undone", "check", "task", "user")
_HIDDEN = (
    ev.SessionStarted, ev.RunStarted, ev.WorkspaceOpened, ev.GitSet, ev.HeadMoved, ev.IgnoreRulesSet,
    ev.ForcedFilesSet, ev.SideWorkSet, ev.GuidanceAboveSet,
    ev.SandboxStarted, ev.HeaderSet, ev.JobStarted, ev.JobFinished, ev.ShellsClosed, ev.TurnFinished,
)  # fmt: skip


def outline(stored: Stored) -> list[LoggedTurn]:
    """Returns the session's turns, with only the items that get a row."""
    turns = group_turns(stored.events, stored.times)
    turns = [replace(turn, items=[item for item in turn.items if _is_shown(item.events[0])]) for turn in turns]
    return [turn for turn in turns if turn.number or turn.items or turn.ending]


def usage_of(item: Group) -> Usage:
    """Returns the tokens and cost of an item's request, if it has one, and of its subagents' requests."""
    return total(event.usage for event in item.events if isinstance(event, StepOutcome))


def marks_of(item: Item) -> list[str]:
    """Returns an item's marks, the gravest first."""
    return marks_in(item, None, ["undone"] if item.undone else [])


def marks_in(group: Group, agent: str | None, more: Iterable[str] = ()) -> list[str]:
    """Returns the marks for an agent's events, and `more`. It has failed only if its request or all its calls have."""
    marks = set(more)
    for event in group.events:
        marks.update(_marks(event, agent))
    failed, calls = failed_calls(group, agent)
    if failed:
        marks.add("failed" if failed == calls else PARTLY_FAILED)
    return [mark for mark in MARKS if mark in marks]


def failed_calls(group: Group, agent: str | None) -> tuple[int, int]:
    """Counts an agent's calls that failed, and all of them. The error that tells it of a denial is no failure."""
    own = group.of_agent(agent)
    # A command goes on without a host, so that denial is not what its result reports.
    stopped = {each.call_id for each in own.every(ev.Decided) if not each.allowed and each.tool != "net"}
    results = own.every(ev.CallFinished)
    return sum(bool(each.is_error or each.exit_code) for each in results if each.call_id not in stopped), len(results)


def total(usages: Iterable[Usage]) -> Usage:
    """Adds up usages. The cost is that of the requests whose price is known, and None if there are none."""
    whole = Usage()
    for each in usages:
        whole = replace(
            whole,
            input_tokens=whole.input_tokens + each.input_tokens,
            cached_input_tokens=whole.cached_input_tokens + each.cached_input_tokens,
            output_tokens=whole.output_tokens + each.output_tokens,
            cost_usd=whole.cost_usd if each.cost_usd is None else (whole.cost_usd or 0) + each.cost_usd,
        )
    return whole


def _is_shown(event: ev.Event) -> bool:
    return not isinstance(event, _HIDDEN) and not (isinstance(event, ev.FilesChanged) and not event.changes)


def _marks(event: ev.Event, agent: str | None) -> Iterator[str]:
    match event:
        case ev.Decided() if not event.allowed:
            yield "denied"
        case ev.CommandFinished() if event.exit_code != 0:
            yield "failed"
        case ev.StepFailed() if event.retry_in is not None:
            yield "retried"
        case ev.StepFailed() if event.agent == agent:  # a subagent's failure fails only the call that started it
            yield "failed"
        case ev.Compacted():
            yield "compacted"
        case ev.FilesChanged() if event.changes:
            yield "changed"
        case ev.CommandStarted():
            yield event.who
