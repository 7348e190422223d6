"""A session's log as text to read. Outside text is on one line or behind a margin, so it can't pass for a heading."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import Item, LoggedTurn, group_turns
from agent_box.runner.ui.call_order import in_call_order
from agent_box.runner.ui.wording import News, call_target, grounds, news_line, outcome, set_up_outcome, undo_target
from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import name_list, plural, shorten
from agent_box.runner.workspace.tree import Change

_EDGE_LINES = 4  # kept at each end of a long result
_COMMAND_LINES = 5  # kept at the end of the output of a check or of a task's command
_WIDTH = 200
_FILES = 20


def transcript(entries: Sequence[tuple[float, ev.Event]], *, full: bool = False) -> Iterator[str]:
    """Yields a session's transcript as lines that are safe to print. `entries` are its events with their times."""
    turns = group_turns([event for _, event in entries], [when for when, _ in entries])
    writer = _Writer(full)
    for turn in turns:
        if turn.number:
            mode = f", mode {turn.run.mode}" if turn.run else ""
            yield from ("", on_one_line(f"Turn {turn.number}{_undone(turn.undone)}{_date(turn.start)}{mode}"))
        for item in turn.items:
            for agent, events in groupby(in_call_order(item.events), ev.agent_of):
                for event in in_call_order(events, agent) if agent else events:
                    yield from writer.nested(event, agent, turn, item) if agent else writer.lines(event, turn, item)
        if turn.number and not turn.ending:
            yield from ("", f"Turn {turn.number} {'has not' if turn is turns[-1] else 'never'} finished.")


class _Writer:
    """Words one event at a time."""

    def __init__(self, full: bool) -> None:
        self._full = full
        self._model = ""
        self._unstarted: dict[str, str] = {}  # the last reply's calls that have not been shown, by id
        self._subagents: dict[str, _Writer] = {}
        self._steps = 0  # of a subagent's writer

    def lines(self, event: ev.Event, turn: LoggedTurn, item: Item) -> Iterator[str]:
        """Yields the lines for one event."""
        match event:
            case ev.SessionStarted():
                replay = f", a replay of {event.replays}" if event.replays else ""
                fork = f", a fork of {event.forks}" if event.forks else ""
                yield on_one_line(f"Session {event.session} in {event.repo}{replay}{fork}")
            case ev.TurnFinished():
                error = f". {event.error}" if event.error else ""
                yield from ("", on_one_line(f"Turn {turn.number} ended: {event.status}{error}"))
            case ev.MessageAdded(source="user"):
                yield from _block("  > ", event.text)
            case ev.MessageAdded() if self._full:
                yield from ("  told the model:", *_block("    │ ", event.text))
            case ev.StepStarted():
                model = f", {event.model}" if event.model and event.model != self._model else ""
                self._model = event.model
                yield from ("", on_one_line(f"Step {event.step}{_undone(item.undone)}{model}"))
            case ev.SetUpFinished():
                yield f"  set-up {set_up_outcome(event)} in {event.seconds:.1f} s"
            case ev.CommandStarted():
                yield from ("", *_block(f"  {event.who} $ ", event.command))
            case ev.CommandFinished():
                text = event.text if self._full else "\n".join(event.text.split("\n")[-_COMMAND_LINES:])
                yield from _block("    │ ", text)
                yield "    was stopped" if event.exit_code is None else f"    exit code {event.exit_code}"
            case ev.Branched():
                yield on_one_line(f"  committed to {event.branch} as {event.commit[:12]}")
            case ev.Undone():
                yield from ("", f"Undo to {undo_target(event)}")
                yield from self._files("changed", event.changes)
                yield from self._files("restored in the working tree", event.writes)
            case _:
                yield from self._detail(event)

    def nested(self, event: ev.Event, agent: str, turn: LoggedTurn, item: Item) -> Iterator[str]:
        """Yields the lines for a subagent's event, indented under its call. Its report is left to the call's result."""
        writer = self._subagents.setdefault(agent, _Writer(self._full))
        match event:
            case ev.StepStarted():
                writer._steps += 1
                yield on_one_line(f"    Subagent {agent}, step {writer._steps}")
            case ev.MessageAdded(source="parent"):  # which the call shows
                pass
            case ev.ModelReplied() if not (event.message.calls or self._full):
                yield "      gave its report"
            case _:
                yield from (f"    {line}" for line in writer.lines(event, turn, item))

    def _detail(self, event: ev.Event) -> Iterator[str]:
        match event:
            case ev.ModelReplied(message=message):
                self._unstarted = {call.id: f"{call.name} {call.arguments}" for call in message.calls}
                if self._full:
                    yield from _block("  ~ ", message.reasoning)
                yield from _block("  │ ", message.text)
            case ev.StepFailed():
                again = "" if event.retry_in is None else f" Tried again after {event.retry_in:.1f} s."
                yield on_one_line(f"  failed ({event.kind}): {event.error}{again}")
            case ev.Compacted():
                yield from ("  compacted the conversation to:", *self._result(event.summary))
            case ev.Decided() if self._full or event.verdict != "allow" or event.rule:
                yield self._decision(event)
            case ev.CallStarted():
                whole = self._unstarted.pop(event.call_id, None)
                shown = whole if self._full and whole else f"{event.tool} {call_target(event)}"
                yield self._row(f"  ● {shown}")
            case ev.CallFinished():
                if call := self._unstarted.pop(event.call_id, None):
                    yield self._row(f"  ✗ {call}")
                yield from self._result(event.text)
            case ev.FilesChanged():
                yield from self._files("changed" if event.who == "agent" else f"{event.who} changed", event.changes)
            case ev.Applied():
                yield from self._files("applied to the working tree", event.changes)
            case ev.Notice():
                yield on_one_line(f"  note: {event.text}")
            case _ if isinstance(event, News):
                yield self._row(f"  note: {news_line(event)}")

    def _decision(self, event: ev.Decided) -> str:
        target = event.target if self._full else shorten(event.target, _WIDTH)
        return on_one_line(f"  {outcome(event)}: {event.tool}({target}): {grounds(event)}")

    def _result(self, text: str) -> Iterator[str]:
        lines = [*_block("    │ ", text)]
        if not self._full and len(lines) > 2 * _EDGE_LINES + 1:
            left_out = plural(len(lines) - 2 * _EDGE_LINES, "more line")
            lines[_EDGE_LINES:-_EDGE_LINES] = [f"    … {left_out} (--full shows them)"]
        return (line if self._full else shorten(line, _WIDTH) for line in lines)

    def _files(self, label: str, changes: Sequence[Change]) -> Iterator[str]:
        names = [_file_name(change) for change in changes]
        if names:
            yield on_one_line(f"  {label}: {name_list(names, len(names) if self._full else _FILES)}")

    def _row(self, text: str) -> str:
        return on_one_line(text if self._full else shorten(text, _WIDTH))


def _block(margin: str, text: str) -> Iterator[str]:
    return ((margin + line).rstrip() for line in stripped(text).strip("\n").splitlines())


def _file_name(change: Change) -> str:
    if not change.before:
        return f"{change.path} (new)"
    return change.path if change.after else f"{change.path} (deleted)"


def _undone(undone: bool) -> str:
    return " (undone)" if undone else ""


def _date(when: float) -> str:
    try:
        return f", {datetime.fromtimestamp(when):%Y-%m-%d %H:%M}" if when else ""
    except (ValueError, OverflowError, OSError):
        return ""
