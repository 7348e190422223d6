"""What a command puts around a session: the screen, signals, the result and the exit code."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.session import Session
from agent_box.runner.cli import stdio
from agent_box.runner.cli.flags import Format
from agent_box.runner.enforcement.approver import Approver
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import Subscriber
from agent_box.runner.model.types import Model
from agent_box.runner.ui.ending import Lines, dollars
from agent_box.runner.ui.jsonl import JsonLines, write_json
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.yes_no import confirm
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit

if TYPE_CHECKING:
    from agent_box.runner.ui.typing_line import TypingLine
    from agent_box.runner.ui.view import View

EXIT_CODES: dict[ev.Status, int] = {
    "completed": 0, "failed": 1, "diverged": 1, "blocked": 3, "limit": 4, "loop": 5,
    "model_error": 6, "sandbox_error": 7, "conflict": 8, "interrupted": 130,
}  # fmt: skip


class CliDriver:
    """Drives a session from the command line: shows its events, handles signals, and prints its result."""

    def __init__(self, output: Format, *, model: Model | None = None, approver: Approver | None = None) -> None:
        self._output = output
        self.view = _view(approver) if output is Format.TEXT and sys.stderr.isatty() else None
        self.progress = self.view or PlainProgress(sys.stderr, quiet=output is not Format.TEXT)
        approver = self.approver = approver and (self.view or approver)
        confirm = self._confirm if os.isatty(0) and sys.stderr.isatty() else None
        self._early: list[int] = []  # signals that came between the session's first event and its turn
        subscribers: list[Subscriber] = [] if confirm else [self._hold_signals]
        if output is Format.JSONL:
            subscribers.append(JsonLines(sys.stdout))
        subscribers.append(self.progress)
        self.hooks = Hooks(model=model, approver=approver, subscribers=subscribers, confirm=confirm)

    async def drive(
        self,
        session: Session,
        work: Callable[[], Coroutine[Any, Any, object]],
        *,
        result: Callable[[], ev.Result] | None = None,
        fresh: bool = True,
        remove: bool = False,
        steerable: bool = False,
    ) -> int:
        """Does `work`, closes the session and returns the exit code. A `fresh` one that is refused is removed.

        If it is `steerable`, the user can type messages meanwhile.
        """
        first_step = session.status().step
        task = asyncio.create_task(work())
        received: list[int] = []

        def stop(number: int) -> None:
            if received:
                self.quit(number)
            received.append(number)
            task.cancel()

        line = self.typing_line(session, lambda: None if received else stop(signal.SIGINT)) if steerable else None
        with on_signals(stop):
            for number in self._early:
                asyncio.get_running_loop().call_soon(stop, number)  # after the turn's start, which logs the prompt
            try:
                with contextlib.suppress(asyncio.CancelledError), self.showing(session, line):
                    await task
                if line and self.view and (unsent := [*line.commands, *filter(None, [line.take_draft()])]):
                    self.view.tell([(f"Not sent, since this run has ended: {each}", "yellow") for each in unsent])
                ending = (result or session.result)()
            except (UsageError, PolicyError):
                remove = remove or (fresh and session.status().step == first_step)
                raise
            finally:
                await session.close(remove=remove)
            self.report(ending)
        return exit_code(ending, received[0] if received else None)

    def typing_line(self, session: Session, interrupt: Callable[[], None]) -> "TypingLine | None":
        """Returns a line on which to type while the session works, if there is a terminal."""
        if self.view is None:
            return None
        from agent_box.runner.ui.typing_line import TypingLine

        return TypingLine(session, interrupt)

    def showing(self, session: Session, line: "TypingLine | None" = None) -> contextlib.AbstractContextManager[None]:
        """Keeps the screen moving while the session works."""
        if self.view is None:
            return contextlib.nullcontext()
        return self.view.working(session.content, lambda: status_parts(session), line)

    def quit(self, signal_number: int) -> None:
        """Exits at once. That is safe at any moment, since the container ends with our end of its stream."""
        try:
            if self.view:
                self.view.let_go()
        finally:
            os._exit(128 + signal_number)

    def report(self, result: ev.Result) -> None:
        """Prints a result in the chosen format, and the lines that end a run."""
        if self._output is Format.JSON:
            write_json(result.as_json(), sys.stdout)
        elif self._output is Format.JSONL:
            write_json({"type": "result", **result.as_json()}, sys.stdout)
        elif self.view and sys.stdout.isatty():
            pass  # the reply is on the screen already
        elif result.has_data:
            write_json(result.data, sys.stdout)
        elif result.text:
            emit(result.text, sys.stdout)
        self.progress.summary(result)

    def tell(self, lines: Lines) -> None:
        """Shows lines of our own after a gap, with their styles if there is a terminal."""
        if self.view:
            self.view.tell(lines)
        else:
            emit("".join(f"\n{text}" for text, _ in lines), sys.stderr)

    def _hold_signals(self, event: ev.Event | ev.Live) -> None:
        """Holds signals back from the first event on, since a program that knows of a session is owed a result."""
        if isinstance(event, ev.SessionStarted) and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._hold)

    def _hold(self, number: int, _: object) -> None:
        self._early.append(number)
        stdio.hurry()

    def _confirm(self, text: str) -> bool:
        with self.view.screen.lent() if self.view else contextlib.nullcontext():
            return confirm(text)


def exit_code(result: ev.Result, signal_number: int | None) -> int:
    """Returns the exit code for a result, given the signal that came meanwhile, if any did."""
    return 128 + signal_number if signal_number and result.status == "interrupted" else EXIT_CODES[result.status]


def status_parts(session: Session) -> tuple[str, ...]:
    """Returns the parts of the status line."""
    status = session.status()
    used = f"{status.context_tokens / status.context_window:.0%} of context"
    mode = f"{status.mode} mode"
    if status.approve == "effects" and status.mode in ("ask", "edit"):
        mode += ", effects"
    cost = None if status.cost_usd is None else dollars(status.cost_usd)
    return tuple(filter(None, (mode, status.model, used, cost)))


@contextlib.contextmanager
def on_signals(handle: Callable[[int], None], *, outlives_sigint: bool = False) -> Iterator[None]:
    """Installs a handler for SIGINT, SIGTERM and SIGHUP while the block runs.

    A signal that ends the program also ends any wait for a reader of its output, which would hold up the handler.
    """
    loop = asyncio.get_running_loop()
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    numbers = (signal.SIGINT, signal.SIGTERM, *hang_up)
    for number in numbers:
        loop.add_signal_handler(number, handle, number)
        if not (outlives_sigint and number == signal.SIGINT):
            signal.signal(number, lambda *_: stdio.hurry())  # the loop hears of it all the same, by its wake-up socket
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def until_signal(work: Coroutine[Any, Any, object], quit_now: Callable[[int], object]) -> int | None:
    """Does `work`, and returns the signal that cancelled it, if one did. A second signal goes to `quit_now`."""
    task = asyncio.create_task(work)
    received: list[int] = []

    def stop(number: int) -> None:
        if received:
            quit_now(number)
        received.append(number)
        task.cancel()

    with on_signals(stop), contextlib.suppress(asyncio.CancelledError):
        await task
    return received[0] if received else None


def _view(approver: Approver | None) -> "View":
    from agent_box.runner.ui.approval import TerminalApprover
    from agent_box.runner.ui.screen import Screen
    from agent_box.runner.ui.view import View

    return View(Screen(sys.stderr), approver, approver.keyboard if isinstance(approver, TerminalApprover) else None)


def terminal_approver(*, stdin_used: bool) -> Approver | None:
    """Returns an approver that asks at the terminal; None without both a screen and a keyboard."""
    if not sys.stderr.isatty() or not (stdin_used or os.isatty(0)):
        return None
    from agent_box.runner.ui.approval import TerminalApprover
    from agent_box.runner.ui.keyboard import Keyboard

    try:
        return TerminalApprover(Keyboard(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)))
    except OSError:
        return None
