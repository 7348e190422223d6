"""Turns a session's events into updates for the editor, as they happen or from its log."""

from collections import deque
from collections.abc import Sequence

from acp import schema

from agent_box.runner.integrations.acp.calls import Calls, Card
from agent_box.runner.integrations.acp.files import text_content
from agent_box.runner.integrations.acp.markdown import code
from agent_box.runner.integrations.acp.outbox import Outbox
from agent_box.runner.log import events as ev
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.model.types import ReasoningChunk, TextChunk
from agent_box.runner.ui.wording import (
    COMPACTED,
    command_output,
    news_line,
    retry_line,
    set_up_line,
    shell_changes_line,
)
from agent_box.runner.util.safe_text import stripped

_PREPARING_LINES = 20


class Updates:
    """Shows events in an editor."""

    def __init__(self, outbox: Outbox, calls: Calls) -> None:
        self._outbox = outbox
        self._calls = calls
        self._preparing: Card | None = None
        self._lines: deque[str] = deque(maxlen=_PREPARING_LINES)

    def replay(self, events: Sequence[ev.Event]) -> None:
        """Shows a stored conversation, without what was undone."""
        self._outbox.release_notices()
        for event in Timeline(events).live():
            match event:
                case ev.MessageAdded(source="user", agent=None):
                    self._outbox.put(
                        schema.UserMessageChunk(content=schema.TextContentBlock(text=stripped(event.text)))
                    )
                case ev.ModelReplied(agent=None):
                    if event.message.reasoning:
                        self._outbox.thought(event.message.reasoning)
                    if event.message.text:
                        self._outbox.words(event.message.text)
                    self.take(event)
                case ev.TurnFinished(error=str(error)):
                    self.take(event)
                    self._outbox.notice(error)
                case ev.PortPublished() | ev.ServiceStarted() | ev.SetUpFinished():
                    pass  # they ended with their container
                case _:
                    self.take(event)
        self._calls.abandon()
        self._outbox.hold_notices()

    def take(self, event: ev.Event | ev.Live) -> None:
        """Shows one event."""
        calls = self._calls
        match event:
            case ev.Streaming(agent=None, chunk=TextChunk(text)) if text:
                self._outbox.words(text)
            case ev.Streaming(agent=None, chunk=ReasoningChunk(text)) if text:
                self._outbox.thought(text)
            case ev.ModelReplied():
                self._outbox.end_words()
                calls.expect(event.agent, event.message.calls)
            case ev.Decided():
                self._decided(event)
            case ev.CallStarted():
                self._end_preparing()
                calls.start(event)
            case ev.CommandStarted():
                self._end_preparing()
                calls.start_command(event)
            case ev.Running():
                calls.progress(event)
            case ev.FilesChanged(who="agent" | "task") if event.changes:
                if card := calls.find(event.agent, event.call_id):
                    card.changes += event.changes
                else:
                    calls.show_changes("Changes found between calls", event.changes)
            case ev.CallFinished():
                calls.finish(event.agent, event.call_id, event.text, failed=event.is_error)
            case ev.CommandFinished():
                calls.finish(None, event.call_id, command_output(event), failed=event.exit_code != 0)
            case ev.Preparing():
                self._prepare(event.line, transient=event.transient)
            case ev.SetUpFinished():
                self._prepare(set_up_line(event), transient=False)
            case ev.SandboxStarted():
                self._end_preparing()
            case ev.TurnFinished():
                self._end_preparing(failed=event.status in ("sandbox_error", "interrupted"))
                calls.abandon()
            case _ if news := _news(event):
                agent = ev.agent_of(event)
                self._outbox.notice(f"Subagent {agent}: {news}" if agent else news)

    def _decided(self, event: ev.Decided) -> None:
        if event.allowed or event.for_set_up:
            return
        if card := self._calls.waiting(event.agent, event.call_id, event.tool):  # its result will give the reason
            self._calls.show(card, **self._calls.name(card, event.target, event.agent))
        else:
            self._outbox.notice(f"Denied {event.tool}({event.target}): {event.reason}.")

    def _prepare(self, line: str, *, transient: bool) -> None:
        """Shows the last lines of a build or of set-up. A quick start has only transient ones, and gets no card."""
        if self._preparing is None and transient:
            return
        self._preparing = self._preparing or Card("")
        content = [text_content(code("\n".join([*self._lines, line])))]
        self._calls.show(self._preparing, title="Prepare the sandbox", status="in_progress", content=content)
        if not transient:
            self._lines.append(line)

    def _end_preparing(self, *, failed: bool = False) -> None:
        if self._preparing:
            self._calls.show(self._preparing, status="failed" if failed else "completed")
        self._preparing = None
        self._lines.clear()


def _news(event: ev.Event | ev.Live) -> str | None:
    """Words an event that the user should hear of, and that is no part of a reply or a call."""
    match event:
        case ev.Notice():
            return event.text
        case ev.StepFailed() if event.retry_in is not None:
            return retry_line(event)
        case ev.Compacted():
            return COMPACTED
        case ev.PortPublished() | ev.ServiceStarted() | ev.PackagesAdded() | ev.Forked():
            return news_line(event)
        case ev.FilesChanged(who="shell") if event.changes:
            return shell_changes_line(event.changes)
    return None
