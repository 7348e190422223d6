"""What a command puts around a session: the screen, signals, the result and the exit code."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.api import Hooks, Session
from agent_box.runner.approval import Approver
from agent_box.runner.cli.flags import Format
from agent_box.runner.errors import UsageError
from agent_box.runner.model.types import Model
from agent_box.runner.session import events as ev
from agent_box.runner.ui.jsonl import JsonLines, write_json
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.safe import emit

EXIT_CODES: dict[ev.Status, int] = {
    "completed": 0, "failed": 1, "diverged": 1, "blocked": 3, "limit": 4, "loop": 5,
    "model_error": 6, "sandbox_error": 7, "conflict": 8, "interrupted": 130,
}  # fmt: skip


class Front:
    """What a command puts around a session."""

    def __init__(self, output: Format, *, model: Model | None = None, approver: Approver | None = None) -> None:
        self._output = output
        self._on_screen = output is Format.TEXT and sys.stderr.isatty()
        self._progress = PlainProgress(sys.stderr, quiet=output is not Format.TEXT, stream=self._on_screen)
        lines = [JsonLines(sys.stdout)] if output is Format.JSONL else []
        self.hooks = Hooks(model, approver, [*lines, self._progress], _confirm())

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
        with _cancel_on_signals(task) as received:
            try:
                with contextlib.suppress(asyncio.CancelledError):
                    await task
                ending = (result or session.result)()
            except (UsageError, PolicyError):
                remove = remove or (fresh and not session.record.history.step)
                raise
            finally:
                await session.close(remove=remove)
        self._report(ending)
        return 128 + received[0] if ending.status == "interrupted" and received else EXIT_CODES[ending.status]

    def _report(self, result: ev.Result) -> None:
        if self._output is Format.JSON:
            write_json(result.as_json(), sys.stdout)
        elif self._output is Format.JSONL:
            write_json({"type": "result", **result.as_json()}, sys.stdout)
        elif result.text and not (self._on_screen and sys.stdout.isatty()):
            emit(result.text, sys.stdout)
        self._progress.summary(result)


@contextlib.contextmanager
def _cancel_on_signals(task: asyncio.Task[object]) -> Iterator[list[int]]:
    loop = asyncio.get_running_loop()
    received: list[int] = []

    def handle(number: int) -> None:
        if received:
            os._exit(128 + number)  # safe at any moment: the container ends with our end of its stream
        received.append(number)
        task.cancel()

    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    numbers = (signal.SIGINT, signal.SIGTERM, *hang_up)
    for number in numbers:
        loop.add_signal_handler(number, handle, number)
    try:
        yield received
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


def _confirm() -> Callable[[str], bool] | None:
    if not (os.isatty(0) and sys.stderr.isatty()):
        return None
    from agent_box.runner.ui.approval import confirm

    return confirm


def terminal_approver(*, stdin_used: bool) -> Approver | None:
    """A question needs both a screen to appear on and a keyboard."""
    if not sys.stderr.isatty() or not (stdin_used or os.isatty(0)):
        return None
    from agent_box.runner.ui.approval import TerminalApprover

    try:
        return TerminalApprover(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return None
