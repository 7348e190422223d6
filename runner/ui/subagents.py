"""Subagents on a terminal: a few live rows while they work, and a short account under each one's call."""

from dataclasses import dataclass

from rich.text import Text

from agent_box.runner.log import events as ev
from agent_box.runner.ui.rows import one_row
from agent_box.runner.ui.wording import call_target, subagent_line
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import plural, shorten

_LIVE = 5  # subagents that get live rows
_KEPT = 6  # lines of one subagent that stay on the screen
_WIDEST = 300


@dataclass
class _Progress:
    """How far one subagent is."""

    started: ev.CallStarted
    doing: str = "waiting for its turn"
    last_call: str = ""
    calls: int = 0
    ended: bool = False


class SubagentRows:
    """Follows events to say what each subagent is doing."""

    def __init__(self) -> None:
        self._all: dict[str, _Progress] = {}  # those whose call has no result yet

    @property
    def at_work(self) -> int:
        """How many have not ended."""
        return sum(not each.ended for each in self._all.values())

    def take(self, event: ev.Event | ev.Live) -> None:
        """Updates the rows from one event."""
        if progress := self._all.get(ev.agent_of(event) or ""):
            _advance(progress, event)
        elif isinstance(event, ev.CallStarted) and event.subagent:
            self._all[event.subagent] = _Progress(event)
        elif isinstance(event, ev.CallFinished) and not event.agent:
            self._all = {name: each for name, each in self._all.items() if each.started.call_id != event.call_id}
        elif isinstance(event, ev.TurnFinished):
            self._all = {}

    def rows(self) -> list[Text]:
        """Returns two rows for each of a few. Those that have ended give way to those at work."""
        shown = sorted(self._all, key=lambda name: self._all[name].ended)[:_LIVE]
        rows = []
        for name, each in self._all.items():
            if name in shown:
                rows.append(one_row(("● ", "cyan"), ("delegate", "bold"), " ", _flat(call_target(each.started))))
                rows.append(one_row((f"  {plural(each.calls, 'call')} · {_flat(each.doing)}", "dim")))
        if rest := len(self._all) - len(shown):
            rows.append(one_row((f"… and {rest} more", "dim")))
        return rows


def account(events: list[ev.Event]) -> list[Text]:
    """Returns the rows that stay of a subagent's work: the latest, and before them its first refusals and notices."""
    lines = [(event, line) for event in events if (line := subagent_line(event))]
    earlier = lines[:-_KEPT] if len(lines) > _KEPT + 1 else []
    notable = [pair for pair in earlier if isinstance(pair[0], ev.Decided | ev.Notice)][:_KEPT]
    rows = [one_row("  ", (_flat(line), _style(event))) for event, line in (*notable, *lines[len(earlier) :])]
    if left_out := len(earlier) - len(notable):
        rows.insert(0, one_row((f"  … {plural(left_out, 'earlier line')}", "dim")))
    return rows


def _advance(progress: _Progress, event: ev.Event | ev.Live) -> None:
    match event:
        case ev.StepStarted(purpose="summary"):
            progress.doing = "compacting"
        case ev.StepStarted():
            progress.doing = progress.last_call or "thinking"
        case ev.Waiting():
            progress.doing = f"retrying in {event.seconds} s"
        case ev.CallStarted():
            progress.calls += 1
            progress.last_call = f"{event.tool} {call_target(event)}"
            progress.doing = progress.last_call
        case ev.ModelReplied() if not event.message.calls:
            progress.doing = "done"
            progress.ended = True
        case ev.StepFailed(retry_in=None):
            progress.doing = "failed"
            progress.ended = True


def _style(event: ev.Event) -> str:
    if isinstance(event, ev.Decided):
        return "red"
    return "yellow" if isinstance(event, ev.Notice | ev.StepFailed) else "dim"


def _flat(text: str) -> str:
    return on_one_line(shorten(text, _WIDEST)).expandtabs(1)
