"""Progress as plain lines."""

from typing import TextIO

from agent_box.runner.log import events as ev
from agent_box.runner.ui.call_order import CallOrder
from agent_box.runner.ui.ending import run_ending
from agent_box.runner.ui.wording import call_target, news_line, retry_line, set_up_line, subagent_line, undo_target
from agent_box.runner.util.safe_text import emit, on_one_line
from agent_box.runner.util.text import name_list, plural, shorten

_RESULT_LINES = 4
_WIDTH = 200


class PlainProgress:
    """A subscriber that prints progress as plain lines. With `quiet`, it prints only what the user must know."""

    def __init__(self, out: TextIO, *, quiet: bool = False) -> None:
        self._out = out
        self._quiet = quiet
        self._applied: set[str] = set()
        self._order = CallOrder()

    def __call__(self, event: ev.Event | ev.Live) -> None:
        for shown in [event] if isinstance(event, ev.Live) else self._order.take(event):
            self._take(shown)

    def summary(self, result: ev.Result) -> None:
        """Prints what a run came to."""
        if not self._quiet:
            self.ending(result)
        elif result.error:
            self._line(f"agent-box: {result.error}")

    def ending(self, result: ev.Result) -> None:
        """Prints the lines that end a run, however quiet the rest was."""
        for line in ("", *(text for text, _ in run_ending(result, self._applied))):
            self._line(line)

    def _take(self, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.Notice(agent=str(agent)) if self._quiet:
                self._line(f"note: subagent {agent}: {event.text}")
            case ev.StepFailed(agent=str(agent)) if self._quiet and event.retry_in is not None:
                self._line(f"Subagent {agent}: {retry_line(event)}")
            case _ if ev.agent_of(event):
                if not (self._quiet or isinstance(event, ev.Live)) and (line := subagent_line(event)):
                    self._row(on_one_line(f"  {line[:_WIDTH]}"))
            case ev.Notice():
                self._line(f"note: {event.text}")
            case ev.Preparing(transient=False):
                self._line(f"  {event.line}")
            case ev.StepFailed() if event.retry_in is not None:
                self._line(retry_line(event))
            case ev.PortPublished():
                self._line(news_line(event))
            case ev.Applied():
                self._applied.update(change.path for change in event.changes)
            case _ if self._quiet:
                pass
            case ev.Forked():
                self._line(news_line(event))
            case ev.ModelReplied() if event.message.calls and event.message.text.strip():
                self._line(event.message.text.strip())
            case ev.StepStarted(purpose="summary"):
                self._line("Compacting the conversation.")
            case ev.SetUpFinished():
                self._line(set_up_line(event))
            case ev.ServiceStarted() | ev.PackagesAdded():
                self._line(f"  {news_line(event)}")
            case ev.CommandStarted():
                self._row(on_one_line(f"● {event.who} {event.command[:_WIDTH]}"))
            case ev.CommandFinished():
                lines = event.text.splitlines()
                if event.exit_code:
                    lines.append(f"[exit code {event.exit_code}]")
                self._result(lines, event.details)
            case ev.CallStarted():
                self._row(on_one_line(f"● {event.tool} {call_target(event)[:_WIDTH]}"))
            case ev.Decided() if not (event.allowed or event.for_set_up):
                self._row(on_one_line(f"✗ {event.tool} {event.target[:_WIDTH]}"))
            case ev.CallFinished():
                self._result(event.text.splitlines(), event.details)

    def _result(self, lines: list[str], details: ev.Details) -> None:
        if len(lines) > _RESULT_LINES + 1:
            left_out = max(len(lines), details.output_lines or 0) - _RESULT_LINES
            lines = [f"… {plural(left_out, 'more line')}", *lines[-_RESULT_LINES:]]
        if lines:
            self._line("\n".join(shorten(f"  │ {line.expandtabs(4)}", _WIDTH) for line in lines))

    def _row(self, text: str) -> None:
        self._line(shorten(text, _WIDTH))

    def _line(self, text: str) -> None:
        emit(text, self._out)


def describe_apply(applied: ev.Applied | None) -> str:
    """Says which files an apply delivered."""
    paths = sorted(change.path for change in applied.changes) if applied else []
    return f"Applied {plural(len(paths), 'file')}: {name_list(paths, 10)}" if paths else "Nothing to apply."


def describe_branch(result: ev.Result) -> str:
    """Says where the agent's commits went."""
    return f"The branch {result.branch} has the agent's work." if result.branch else "There is nothing to commit."


def describe_undo(undone: ev.Undone) -> str:
    """Says where an undo went back to, and what that did to the files."""
    lines = [f"The session is back at {undo_target(undone)}."]
    in_tree = [change.path for change in undone.writes]
    if restored := [change.path for change in undone.writes if change.after]:
        lines.append(f"Restored in the working tree: {name_list(restored, 10)}")
    if removed := [change.path for change in undone.writes if not change.after]:
        lines.append(f"Removed from the working tree: {name_list(removed, 10)}")
    if in_sandbox := sorted({change.path for change in undone.changes}.difference(in_tree)):
        lines.append(f"Taken back only in the sandbox: {name_list(in_sandbox, 10)}")
    if not in_tree:
        lines.append("The working tree was not touched.")
    return "\n".join(lines)
