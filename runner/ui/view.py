"""A session's events on a terminal."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from agent_box.runner.enforcement.approver import Answer, Approver, Question
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import ReasoningChunk, TextChunk
from agent_box.runner.ui.activity import Activity
from agent_box.runner.ui.approval import PAUSE_SECONDS, StillTyping
from agent_box.runner.ui.call_order import CallOrder
from agent_box.runner.ui.changes import Content, show_changes
from agent_box.runner.ui.ending import Lines, run_ending
from agent_box.runner.ui.keyboard import Keyboard
from agent_box.runner.ui.markdown import MarkdownStream
from agent_box.runner.ui.rows import Hanging, one_row, output_rows, said, status_line
from agent_box.runner.ui.screen import Screen
from agent_box.runner.ui.subagents import account
from agent_box.runner.ui.typing_line import TypingLine
from agent_box.runner.ui.wording import (
    COMPACTED,
    call_target,
    command_output,
    news_line,
    retry_line,
    set_up_line,
    shell_changes_line,
)
from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import name_list, plural, shorten
from agent_box.runner.workspace.tree import Change

_FRAME_SECONDS = 0.08
_RESULT_ROWS = 5
_USERS_ROWS = 200  # of the output of a command that the user typed
_USER = "you ran"
_REASONING = "dim italic"
_TARGET_CHARACTERS = 220


class View:
    """Shows events on a terminal. It is a subscriber, and an approver that clears the live rows for the real one."""

    def __init__(self, screen: Screen, approver: Approver | None = None, keyboard: Keyboard | None = None) -> None:
        self.screen = screen
        self.keyboard = keyboard
        # Takes the terminal from the prompt, while there is one.
        self.from_editor: Callable[[], contextlib.AbstractAsyncContextManager[None]] = contextlib.nullcontext
        self._line: TypingLine | None = None  # while at work
        self._question = asyncio.Lock()
        self._may_ask = asyncio.Event()  # cleared while the terminal changes hands
        self._may_ask.set()
        self._asking = False  # whether a question waits for a pause in the typing
        self._approver = approver
        self.applied: set[str] = set()  # in the latest turn
        self._content: Content | None = None  # while at work
        self._status: Callable[[], Sequence[str]] = tuple
        self._activity = Activity()
        self._words: MarkdownStream | None = None
        self._reasoning = False
        self._tool: str | None = None  # that is running
        self._order = CallOrder()
        self._delegation: ev.CallStarted | None = None  # which has live rows until its result comes
        self._nested: list[ev.Event] = []  # its subagent's events
        self._changes: list[Change] = []  # which go under its result
        self._previewed: set[str] = set()  # paths whose diff a question has just shown

    def __call__(self, event: ev.Event | ev.Live) -> None:
        self._activity.take(event)
        for shown in [event] if isinstance(event, ev.Live) else self._order.take(event):
            if not ev.agent_of(shown):
                self._take(shown)
            elif self._delegation and not isinstance(shown, ev.Live):
                self._nested.append(shown)
        if not self._content:
            self.screen.draw()
        elif isinstance(event, ev.CallStarted | ev.CallFinished | ev.TurnFinished) and not ev.agent_of(event):
            self._draw()

    async def approve(self, question: Question) -> Answer | None:
        """Puts a question to the real approver, with the live rows cleared. None if there is no approver."""
        if not self._approver:
            return None
        if question.diff is not None:
            self._previewed.add(question.target)
        while True:
            await self._may_ask.wait()
            if self.keyboard:
                self._asking = True
                try:
                    await self.keyboard.pause(PAUSE_SECONDS)
                finally:
                    self._asking = False
            if self.keyboard and self._line:
                self.keyboard.has_draft = self._line.has_draft
            async with self._question:
                if self._may_ask.is_set():
                    async with self.from_editor():
                        with contextlib.suppress(StillTyping), self.screen.lent():
                            return await self._approver.approve(question)

    def hold_questions(self) -> None:
        """Makes new questions wait until `take_questions` or `working`, since the terminal is changing hands."""
        self._may_ask.clear()

    def take_questions(self) -> None:
        """Lets questions be put again."""
        self._may_ask.set()

    async def answered(self) -> None:
        """Returns once no question has the terminal. A job's may outlast the turn."""
        async with self._question:
            pass

    @contextlib.contextmanager
    def working(
        self, content: Content, status: Callable[[], Sequence[str]], line: TypingLine | None = None
    ) -> Iterator[None]:
        """Keeps a spinner and the status line moving while the block runs, and gives the keys to `line`."""
        self._content = content
        self._status = status
        self._activity = Activity()
        self.take_questions()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        animation = loop.create_task(self._animate())
        # Before a pager, the keyboard is another program's.
        self._line = line if self.keyboard and self.screen.animated and os.isatty(1) else None
        with contextlib.ExitStack() as keys:
            if self.keyboard and self._line:
                keys.enter_context(self.keyboard.listening(self._line, last_in_line=True))  # a question may be open
            self._mark_pastes(on=True)
            try:
                yield
            finally:
                animation.cancel()
                loop.remove_signal_handler(signal.SIGTSTP)
                self._end_words()
                self._content = None
                self.screen.draw()
                self._mark_pastes(on=False)
                self._line = None

    def let_go(self) -> None:
        """Gives the shell its terminal back as it was, before the process stops or exits."""
        self.screen.draw()
        self._mark_pastes(on=False)
        if self.keyboard:
            self.keyboard.release()

    def summary(self, result: ev.Result) -> None:
        """Shows what a run came to."""
        self.tell(run_ending(result, self.applied))

    def tell(self, lines: Lines) -> None:
        """Shows lines of our own, each with its style."""
        self.screen.gap()
        self.screen.print(*(Text(stripped(text), style) for text, style in lines))

    def reply(self, text: str) -> None:
        """Shows a reply that is whole already."""
        self._add_words(text, reasoning=False)
        self._end_words()

    def _take(self, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.Streaming(chunk=ReasoningChunk(claims_text=True)) if self._words:
                self._words.style = _REASONING
                self._reasoning = True
            case ev.Streaming(chunk=TextChunk(text) | ReasoningChunk(text)) if text:
                self._add_words(text, reasoning=isinstance(event.chunk, ReasoningChunk))
            case ev.ModelReplied():
                self._end_words()
            case ev.StepFailed():
                self._end_words()
                if event.retry_in is not None:
                    self.screen.gap()
                    self._note(retry_line(event))
            case ev.MessageAdded(steered=True):
                self.screen.gap()
                self.screen.add(said(event.text))
            case ev.Notice():
                self._note(event.text)
            case ev.Preparing(transient=False):
                self.screen.add(Hanging("  ", Text(stripped(event.line).expandtabs(4), "dim")))
            case ev.SetUpFinished():
                self.screen.add(Text(set_up_line(event), "dim"))
            case ev.PortPublished() | ev.Forked():
                self.screen.add(Text(news_line(event), "cyan"))
            case ev.ServiceStarted() | ev.PackagesAdded():
                self.screen.add(Hanging("  ", Text(on_one_line(news_line(event)), "dim")))
            case ev.FilesChanged(who="shell") if event.changes:
                self.screen.add(Text(on_one_line(shell_changes_line(event.changes)), "dim"))
            case ev.Compacted():
                self.screen.gap()
                self.screen.add(Text(COMPACTED, "dim"))
            case ev.Decided() if not (event.allowed or event.for_set_up):
                self._heading(Text("✗ ", "red"), event.tool, event.target)
                self.screen.add(Hanging("  ", Text(on_one_line(f"Denied: {event.reason}."), "red")))
            case ev.CallStarted() if event.subagent:
                self._delegation = event
            case ev.CallStarted():
                self._start(event.tool, call_target(event))
            case ev.CommandStarted():
                self._start(_USER if event.who == "user" else event.who, event.command)
            case ev.CallFinished():
                self._add_delegation()
                self._finish(event.text, event.is_error, event.details)
            case ev.CommandFinished():
                self._finish(command_output(event), event.exit_code != 0, event.details)
            case ev.FilesChanged(who="agent" | "task"):
                self._changes += (change for change in event.changes if change.path not in self._previewed)
                if not self._tool:
                    self._add_changes()
            case ev.FilesChanged(who="user") if event.shared:
                self._add_intake(event.shared)
            case ev.Applied():
                self.applied.update(change.path for change in event.changes)

    def _add_intake(self, changes: Sequence[Change]) -> None:
        """Names what came from the working tree. A file may have left by a new rule, and not by the user's hand."""
        if edited := [change.path for change in changes if change.after]:
            self.screen.add(Text(f"Took in your edits: {name_list(edited)}", "dim"))
        if removed := [change.path for change in changes if not change.after]:
            self.screen.add(Text(f"Removed from the sandbox: {name_list(removed)}", "dim"))

    def _note(self, text: str) -> None:
        self.screen.add(Hanging(Text("! ", "yellow"), Text(stripped(text), "yellow")))

    def _heading(self, mark: Text, tool: str, target: str) -> None:
        shown = on_one_line(shorten(target.strip(), _TARGET_CHARACTERS)).expandtabs(1)
        self.screen.gap()
        self.screen.add(Hanging(mark, Text.assemble((on_one_line(tool), "bold"), " ", shown)))

    def _start(self, tool: str, target: str) -> None:
        self._tool = tool
        self._heading(Text("● ", "cyan"), tool, target)

    def _add_delegation(self) -> None:
        if self._delegation:
            self._start(self._delegation.tool, call_target(self._delegation))
            self.screen.add(*account(self._nested))
        self._delegation = None
        self._nested = []

    def _finish(self, text: str, failed: bool, details: ev.Details) -> None:
        if details.lines is not None and not failed:
            self.screen.add(*output_rows(plural(details.lines, "line"), 1))
        elif self._tool in ("edit", "write") and self._changes and not failed:
            pass  # the diff says it all
        elif not details.denied:  # whose reason has been shown
            rows = output_rows(text, _USERS_ROWS if self._tool == _USER else _RESULT_ROWS, of=details.output_lines)
            if failed and rows:
                rows[-1].stylize("not dim red", len("  │ "))
            self.screen.add(*rows)
        self._add_changes()
        self._tool = None
        self._previewed.clear()

    def _add_changes(self) -> None:
        if self._content:
            self.screen.add(*show_changes(self._changes, self._content, brief=True))
        self._changes = []

    def _add_words(self, text: str, *, reasoning: bool) -> None:
        if reasoning != self._reasoning:
            self._end_words()
        self._words = self._words or MarkdownStream(_REASONING if reasoning else "none")
        self._reasoning = reasoning
        self._words.add(text)

    def _end_words(self) -> None:
        if self._words:
            self._add_blocks(self._words.finished(ended=True))
        self._words = None

    def _add_blocks(self, blocks: Sequence[RenderableType]) -> None:
        for block in blocks:
            self.screen.gap()
            self.screen.add(block)

    def _draw(self) -> None:
        screen = self.screen
        live = [row for line in self._activity.tail() for row in screen.rows(line)]
        if screen.animated and (subagents := self._activity.subagents.rows()):
            screen.gap()
            live += [row for line in subagents for row in screen.rows(line)]
        if self._words:
            self._add_blocks(self._words.finished())
            if screen.animated and (preview := self._words.preview(screen.console.height)):
                screen.gap()
                live += screen.rows(preview)
        status = one_row("  ", (status_line(self._status(), screen.console.width - 3), "dim"))
        hint = "Esc to interrupt, or type a message" if self._line else "Ctrl-C to interrupt"
        spinner = self._activity.spinner("a question waits for a pause in your typing" if self._asking else hint)
        below = [spinner, *(self._line.rows() if self._line else ()), status]
        screen.draw([*live, "", *(row for each in below for row in screen.rows(each))])

    async def _animate(self) -> None:
        while True:
            await asyncio.sleep(_FRAME_SECONDS)  # first, so that quick work flashes no spinner
            self._draw()

    def _suspend(self) -> None:
        """Stops the process on Ctrl-Z, after giving the shell its cursor and echo back."""
        self.let_go()
        os.kill(os.getpid(), signal.SIGSTOP)
        if self.keyboard and self.keyboard.is_ours:
            self.keyboard.hold()
            self._mark_pastes(on=True)

    def _mark_pastes(self, *, on: bool) -> None:
        """Has the terminal mark pastes, so that a line end in one sends nothing and a letter answers nothing."""
        if self._line and self.keyboard and self.keyboard.is_ours:
            self.screen.write("\x1b[?2004h" if on else "\x1b[?2004l")
