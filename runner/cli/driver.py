"""What a command puts around a session: the screen, signals, the result and the exit code."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.api.session import Hooks, Session
from agent_box.runner.cli.flags import Format
from agent_box.runner.enforcement.approver import Approver
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import Subscriber
from agent_box.runner.model.types import Model
from agent_box.runner.ui.ending import dollars
from agent_box.runner.ui.jsonl import JsonLines, write_json
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit

if TYPE_CHECKING:
    from agent_box.runner.ui.view import View

EXIT_CODES: dict[ev.Status, int] = {
    "completed": 0, "failed": 1, "diverged": 1, "blocked": 3, "limit": 4, "loop": 5,
    "model_error": 6, "sandbox_error": 7, "conflict": 8, "interrupted": 130,
}  # fmt: skip


class CliDriver:
    """What a command puts around a session."""

    def __init__(self, output: Format, *, model: Model | None = None, approver: Approver | None = None) -> None:
        self._output = output
        self.view = _view(approver) if output is Format.TEXT and sys.stderr.isatty() else None
        self._progress = self.view or PlainProgress(sys.stderr, quiet=output is not Format.TEXT)
        approver = approver and (self.view or approver)
        lines = [JsonLines(sys.stdout)] if output is Format.JSONL else []
        confirm = self._confirm if os.isatty(0) and sys.stderr.isatty() else None
        self._early: list[int] = []  # signals that came between the session's first event and its turn
        subscribers: list[Subscriber] = [*([] if confirm else [self._hold_signals]), *lines, self._progress]
        self.hooks = Hooks(model=model, approver=approver, subscribers=subscribers, confirm=confirm)

    async def drive(
        self,
        session: Session,
        work: Callable[[], Coroutine[Any, Any, object]],
        *,
        result: Callable[[], ev.Result] | None = None,
        fresh: bool = True,
        remove: bool = False,
    ) -> int:
        """Returns the exit code. A `fresh` session whose input is refused is removed."""
        task = asyncio.create_task(work())
        received: list[int] = []

        def stop(number: int) -> None:
            if received:
                self.quit(number)
            received.append(number)
            task.cancel()

        with on_signals(stop):
            for number in self._early:
                asyncio.get_running_loop().call_soon(stop, number)  # after the turn's start, which logs the prompt
            try:
                with contextlib.suppress(asyncio.CancelledError), self.showing(session):
                    await task
                ending = (result or session.result)()
            except (UsageError, PolicyError):
                remove = remove or (fresh and not session.log.history.step)
                raise
            finally:
                await session.close(remove=remove)
            self._report(ending)
        return 128 + received[0] if ending.status == "interrupted" and received else EXIT_CODES[ending.status]

    def showing(self, session: Session) -> contextlib.AbstractContextManager[None]:
        """Keeps the screen moving while the session works."""
        return self.view.working(session.log, lambda: status(session)) if self.view else contextlib.nullcontext()

    def quit(self, signal_number: int) -> None:
        """Safe at any moment: the container ends with our end of its stream."""
        try:
            if self.view:
                self.view.screen.draw()
        finally:
            os._exit(128 + signal_number)

    def _hold_signals(self, event: ev.Event | ev.Live) -> None:
        """Once a program has been told of a session, it is owed a result."""
        if isinstance(event, ev.SessionStarted) and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, _: self._early.append(number))

    def _confirm(self, text: str) -> bool:
        from agent_box.runner.ui.approval import confirm

        with self.view.screen.lent() if self.view else contextlib.nullcontext():
            return confirm(text)

    def _report(self, result: ev.Result) -> None:
        if self._output is Format.JSON:
            write_json(result.as_json(), sys.stdout)
        elif self._output is Format.JSONL:
            write_json({"type": "result", **result.as_json()}, sys.stdout)
        elif result.text and not (self.view and sys.stdout.isatty()):
            emit(result.text, sys.stdout)
        self._progress.summary(result)


def status(session: Session) -> tuple[str, ...]:
    """The parts of the status line."""
    run, cost = session.run, session.log.totals.cost_usd
    used = f"{session.log.history.tokens / run.steps.window:.0%} of context"
    info = run.resolved.model.info
    return (
        f"{run.resolved.policy.mode} mode",
        f"{info.provider}/{info.name}",
        used,
        *([] if cost is None else [dollars(cost)]),
    )


@contextlib.contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """For those that ask a program to stop."""
    loop = asyncio.get_running_loop()
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    numbers = (signal.SIGINT, signal.SIGTERM, *hang_up)
    for number in numbers:
        loop.add_signal_handler(number, handle, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


def _view(approver: Approver | None) -> "View":
    from agent_box.runner.ui.screen import Screen
    from agent_box.runner.ui.view import View

    return View(Screen(sys.stderr), approver)


def terminal_approver(*, stdin_used: bool) -> Approver | None:
    """A question needs both a screen to appear on and a keyboard."""
    if not sys.stderr.isatty() or not (stdin_used or os.isatty(0)):
        return None
    from agent_box.runner.ui.approval import TerminalApprover

    try:
        return TerminalApprover(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return None
